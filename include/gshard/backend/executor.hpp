#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "gshard/backend/pool.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/function_ref.hpp"

namespace gshard {

/// Memory that the host can read.
struct host_space {};

/// Where this build keeps tensors.
using memory_space = host_space;

namespace detail {

inline constexpr const char* backend_name = "oneTBB";

using range_body = function_ref<void(index_t, index_t)>;

// These are defined in backend/arena.hpp.
struct arena;
template <class = void>
std::shared_ptr<arena> make_arena(int workers);
template <class = void>
void run_in_arena(arena& workers, index_t items, index_t grain, range_body body);

/// One rank's workers and memory. With one worker, loops run on the rank's own thread and oneTBB is never entered.
class executor {
 public:
  explicit executor(int workers) : workers_(workers), arena_(workers > 1 ? make_arena(workers) : nullptr) {}

  [[nodiscard]] int workers() const { return workers_; }
  [[nodiscard]] memory_stats memory() const { return pool_->stats(); }
  void stop_recycling() { pool_->stop_recycling(); }
  buffer allocate(const char* operation, index_t bytes) { return pool_->allocate(operation, bytes); }

  /// Calls kernel(i) for each i below `items`. `cost` is roughly the elements that one call touches.
  template <class Kernel>
  void for_each(index_t items, index_t cost, const Kernel& kernel) {
    for_ranges(items, cost, [&kernel](index_t first, index_t last) {
      const Kernel own = kernel;  // a copy, so the compiler knows that stores leave its fields alone
      for (index_t i = first; i < last; ++i) own(i);
    });
  }

  void for_ranges(index_t items, index_t cost, range_body body) {
    const index_t grain = ceil_div(elements_per_task, std::max<index_t>(cost, 1));
    if (workers_ > 1 && items > grain) {
      run_in_arena(*arena_, items, grain, body);
    } else if (items > 0) {
      body(0, items);
    }
  }

  /// Copies between tensor memory and the host's own, in either direction. Only kernels touch tensors otherwise.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): a device orders copies with its kernels
  void transfer(void* to, const void* from, index_t bytes) {
    if (bytes > 0) std::memcpy(to, from, static_cast<std::size_t>(bytes));
  }

  template <class T>
  buffer upload(const char* operation, std::span<const T> values) {
    const auto bytes = static_cast<index_t>(values.size_bytes());
    buffer copy = allocate(operation, bytes);
    transfer(copy.get(), values.data(), bytes);
    return copy;
  }

 private:
  static constexpr index_t elements_per_task = 32768;

  int workers_;
  std::shared_ptr<arena> arena_;
  std::shared_ptr<pool> pool_ = std::make_shared<pool>();
};

}  // namespace detail

/// Runs a user's kernels on one rank's share of the machine. `local_map` hands one over.
class execution_space {
 public:
  explicit execution_space(detail::executor& executor) : executor_(&executor) {}

  [[nodiscard]] int concurrency() const { return executor_->workers(); }

  /// Calls body(i) for each i below `count`, in any order and in parallel.
  template <class Body>
  void parallel_for(std::int64_t count, const Body& body) const {
    constexpr std::int64_t unknown_cost = 1 << 20;
    executor_->for_each(count, unknown_cost, body);
  }

 private:
  detail::executor* executor_;
};

}  // namespace gshard
