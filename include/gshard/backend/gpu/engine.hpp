#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "gshard/backend/gpu/upload_ring.hpp"
#include "gshard/backend/kokkos_runtime.hpp"
#include "gshard/base/function_ref.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Defined in cublas.hpp or rocblas.hpp.
class gpu_blas;

/// Queues kernels on one stream of one GPU. The pool is stream-ordered because of that: a freed block is next used by
/// work that is queued after all the work that used it before.
class engine {
 public:
  explicit engine(const engine_setup& setup) {
    const int chosen =
        setup.borrowed != nullptr ? gpu::device_of(*setup.borrowed) : gpu::device_of_thread(setup.thread);
    gpu::use_device(chosen);
    if (setup.borrowed == nullptr) own_stream_.emplace(chosen);
    const std::scoped_lock lock(instances_mutex());
    instance_.reset(own_stream_ ? new kokkos_space(own_stream_->get()) : new kokkos_space(*setup.borrowed));
  }
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  ~engine() {
    blas.reset();
    const std::scoped_lock lock(instances_mutex());
    instance_.reset();
  }

  [[nodiscard]] int workers() const { return instance_->concurrency(); }
  [[nodiscard]] kokkos_space instance() const { return *instance_; }
  [[nodiscard]] int device() const { return gpu::device_of(*instance_); }

  /// False for memory on another GPU.
  [[nodiscard]] bool owns(const void* memory) const {
    return memory == nullptr || gpu::device_holding(memory) == device();
  }

  /// Also makes its device the calling thread's, as cuBLAS and NCCL need.
  [[nodiscard]] gpu::stream stream() const {
    if (Kokkos::is_finalized()) fail(error_kind::mesh, "a tensor was used after Kokkos::finalize");
    gpu::use_device(device());
    return gpu::stream_of(*instance_);
  }

  /// A second stream, which goes on after the work so far.
  gpu::stream fork() {
    const gpu::stream own = stream();
    if (!side_stream_) side_stream_.emplace(device());
    gpu::event(own).precede(side_stream_->get());
    return side_stream_->get();
  }

  /// Gives a function that makes the rank's own stream wait for what the second has now.
  [[nodiscard]] std::function<void()> joiner() const {
    return [this, end = gpu::event(side_stream_->get())] { end.precede(stream()); };
  }

  /// Gives a test, for any thread, of whether the work that is on a stream now has ended.
  [[nodiscard]] std::function<bool()> mark(gpu::stream queue) const {
    return [end = gpu::event(queue), own = device()] { return end.is_reached(own); };
  }

  template <class Policy, class Kernel>
  void launch(const Policy& policy, const Kernel& kernel) {
    static std::mutex mutex;  // Kokkos fills an unlocked table of its own on a kernel's first launch on each device
    const std::scoped_lock lock(mutex);
    // Without the hint Kokkos passes a large functor through constant memory, and makes the host wait for it.
    Kokkos::parallel_for(Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight),
                         kernel);
    gpu::check_launch();
  }

  template <class Kernel>
  void for_each(index_t items, index_t /*cost*/, const Kernel& kernel) {
    using policy = Kokkos::RangePolicy<kokkos_space, Kokkos::IndexType<index_t>>;
    constexpr index_t most_per_launch = index_t{1} << 31;  // Kokkos before 4.6 counts a launch's threads in 32 bits
    for (index_t first = 0; first < items; first += most_per_launch)
      launch(policy(*instance_, first, std::min(items, first + most_per_launch)), kernel);
  }

  /// Of the threads that share a row: whole warps, with about 16 elements each. One thread takes a very short row.
  static int team_size(index_t width) {
    constexpr index_t per_thread = 16;
    if (width <= per_thread) return 1;
    return static_cast<int>(
        std::bit_floor(static_cast<unsigned>(std::clamp<index_t>(width / per_thread, gpu::warp_size, largest_team))));
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): a CPU's engine shares them among its workers
  void for_tasks(index_t count, function_ref<void(index_t)> task) {
    for (index_t i = 0; i < count; ++i) task(i);
  }

  void fence() {
    wait_until([queue = stream()] { return gpu::is_idle(queue); });
  }

  void to_device(std::byte* to, const void* from, index_t bytes) {
    if (bytes == 0 || bytes > largest_queued_upload) return copy_and_wait(to, from, bytes);
    uploads_.copy(to, from, bytes, stream(), [this](const gpu::event& end) {
      if (!end.is_reached(device())) wait_until([&] { return end.is_reached(device()); });
    });
  }

  [[nodiscard]] std::byte* reserve(index_t bytes) const {
    gpu::use_device(device());
    return gpu::allocate(static_cast<std::size_t>(bytes));
  }
  static void release(std::byte* data, index_t /*bytes*/) { gpu::deallocate(data); }

  /// Called while a fence waits, and once more when the stream is idle, which an aborted collective leaves it too. It
  /// throws to end the wait.
  std::function<void()> on_wait;
  std::shared_ptr<gpu_blas> blas;

 protected:
  void read(void* to, const std::byte* from, index_t bytes) { copy_and_wait(to, from, bytes); }

 private:
  // Kokkos records instances in tables that it does not lock.
  static std::mutex& instances_mutex() {
    static std::mutex mutex;
    return mutex;
  }

  // Polls, because a collective on the stream may never end.
  void wait_until(function_ref<bool()> has_ended) const {
    for (bool is_done = false; !is_done;) {
      is_done = has_ended();
      if (on_wait) on_wait();
      if (!is_done) std::this_thread::yield();
    }
  }

  // A copy with pageable memory may block until the stream drains, which only a fence does with a deadline.
  void copy_and_wait(void* to, const void* from, index_t bytes) {
    if (bytes == 0) return;
    fence();
    gpu::copy(to, from, static_cast<std::size_t>(bytes), stream());
    fence();
  }

  std::optional<gpu::borrowed_stream> own_stream_;
  std::optional<gpu::borrowed_stream> side_stream_;
  instance_ptr instance_;
  upload_ring uploads_;
};

}  // namespace gshard::detail
