#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

#include "gshard/backend/guard.hpp"
#include "gshard/backend/platform.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/function_ref.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

using range_body = function_ref<void(index_t, index_t)>;

/// One rank's workers, from oneTBB or Kokkos.
struct crew;

/// Runs kernels on the CPU. Each has finished when its call returns.
class engine {
 public:
  explicit engine(const engine_setup& setup);

  /// A task has one.
  [[nodiscard]] int workers() const { return is_in_task() ? 1 : workers_; }
  [[nodiscard]] const kernel_set& kernels() const { return *kernels_; }

#ifdef GSHARD_USE_KOKKOS
  [[nodiscard]] Kokkos::DefaultExecutionSpace instance() const;

  template <class Policy, class Kernel>
  void launch(const Policy& policy, const Kernel& kernel) {
    Kokkos::parallel_for(policy, with_addresses_unmarked(kernel));
  }
#endif

  /// Of the threads that share a row.
  [[nodiscard]] int team_size(index_t /*width*/) const { return std::min(team_size_, workers()); }

  template <class Kernel>
  void for_each(index_t items, index_t cost, const Kernel& kernel) {
    for_ranges(items, cost, [&kernel](index_t first, index_t last) { run_range(kernel, first, last); });
  }

  void for_ranges(index_t items, index_t cost, range_body body) {
    constexpr index_t elements_per_task = 32768;
    if (items == 0) return;
    is_in_task() ? body(0, items) : share_out(items, ceil_div(elements_per_task, std::max<index_t>(cost, 1)), body);
  }

  /// Each worker takes the next task when it is free. The kernels and products that a task starts run on its worker.
  void for_tasks(index_t count, function_ref<void(index_t)> task);

  // NOLINTBEGIN(readability-convert-member-functions-to-static): a GPU's engine needs its stream for these
  void fence() {}
  [[nodiscard]] bool owns(const void* /*memory*/) const { return true; }

  void to_device(std::byte* to, const void* from, index_t bytes) {
    if (bytes > 0) std::memcpy(unmarked(to), from, static_cast<std::size_t>(bytes));
  }

  /// Null if there is no room.
  [[nodiscard]] std::byte* reserve(index_t bytes) const;
  static void release(std::byte* data, index_t bytes);

 protected:
  void read(void* to, const std::byte* from, index_t bytes) {
    std::memcpy(to, unmarked(from), static_cast<std::size_t>(bytes));
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

 private:
  void share_out(index_t items, index_t grain, range_body body);

  static bool& is_in_task() {
    thread_local bool state = false;
    return state;
  }

  // With every call inlined, packs stay in registers.
  template <class Kernel>
  [[gnu::flatten]] static void run_range(const Kernel& kernel, index_t first, index_t last) {
    const Kernel own = with_addresses_unmarked(kernel);  // a copy, so the compiler knows that stores leave it alone
    for (index_t i = first; i < last; ++i) own(i);
  }

  std::shared_ptr<crew> crew_;
  int workers_;
  int team_size_ = 1;
  const kernel_set* kernels_;
};

}  // namespace gshard::detail
