#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "gshard/backend/engine.hpp"
#include "gshard/backend/memory.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/function_ref.hpp"
#include "gshard/base/trace_sink.hpp"

namespace gshard::detail {

class attention_library;
class pool;
class zero_pages;
struct count_lock;

/// A fault that a kernel found in its input.
struct bad_input {
  const char* operation;  // null if it found nothing
  std::string (*describe)(const bad_input&);
  index_t found;
  std::array<index_t, 2> limits;
};

/// One rank's engine and memory. Outside kernels and GEMM, only to_host and to_device touch a tensor's memory. In a dry
/// run there is none: work is counted and not done, and reads give zeros.
class executor : public engine {
 public:
  explicit executor(const engine_setup& setup);

  [[nodiscard]] bool is_dry() const { return dry_; }
  /// Whether work is cut into pieces that a CPU's cache holds, and not into as few launches as can be.
  [[nodiscard]] bool tiles_for_cache() const { return tiles_for_cache_; }
  std::byte* zeros(index_t bytes);
  [[nodiscard]] memory_stats memory() const;
  [[nodiscard]] std::shared_ptr<void> hold_freed_blocks();
  /// Gives cached blocks back to the system.
  void trim();
  buffer allocate(const char* operation, index_t bytes, bool lasts = false);

  /// Calls kernel(i) for each i below `items`. `cost` is roughly the elements that one call touches.
  template <class Kernel>
  void for_each(index_t items, index_t cost, const Kernel& kernel, index_t bytes = -1) {
    count_kernel(items, cost, bytes);
    if (!dry_) engine::for_each(items, cost, kernel);
  }

  /// Unless its `bytes` are given, a kernel is taken to read and write a float for each element that it touches.
  void count_kernel(index_t items, index_t cost, index_t bytes = -1) {
    if (!sink || items == 0) return;
    count({bytes < 0 ? 8 * static_cast<double>(items) * static_cast<double>(cost) : static_cast<double>(bytes)});
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a dry run counts them in turn
  void for_tasks(index_t count, function_ref<void(index_t)> task) {
    if (!dry_) return engine::for_tasks(count, task);
    for (index_t i = 0; i < count; ++i) task(i);
  }

  /// For work that a library does. Tasks may call it at once.
  void count(const work_done& work);
  [[nodiscard]] double flops() const { return flops_; }

  void report(step_event event) const {
    if (sink) sink->add_step_event(event);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the engine's must not be reached in a dry run
  void to_device(std::byte* to, const void* from, index_t bytes) {
    if (bytes > largest_queued_upload) ++host_waits_;
    if (!dry_) engine::to_device(to, from, bytes);
  }

  void to_host(void* to, const std::byte* from, index_t bytes);

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): a transport that must not throw calls the engine's
  void fence() {
    ++host_waits_;
    engine::fence();
    throw_if_bad_input();
  }

  /// Reads `first_bad_input`, if a kernel may have written it. On a GPU that waits, so it is left to the next wait.
  void throw_if_bad_input();

  /// The calls so far that make the host wait for a GPU. Every backend counts them.
  [[nodiscard]] index_t host_waits() const { return host_waits_; }

  buffer upload(const char* operation, const void* from, index_t bytes);

  template <class T>
  buffer upload(const char* operation, std::span<const T> values) {
    return upload(operation, values.data(), static_cast<index_t>(values.size_bytes()));
  }

  buffer first_bad_input;                        // since the host last waited
  std::shared_ptr<attention_library> attention;  // made when it is first needed, if the build has one
  std::shared_ptr<trace_sink> sink;              // null unless something listens

 private:
  std::shared_ptr<pool> pool_;
  bool dry_;
  bool tiles_for_cache_;
  std::shared_ptr<zero_pages> zeros_;
  std::shared_ptr<count_lock> counting_;
  double flops_ = 0;
  index_t host_waits_ = 0;
};

}  // namespace gshard::detail
