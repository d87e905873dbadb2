#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "gshard/backend/kokkos_runtime.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Defined in backend/cuda_gemm.hpp or backend/hip_gemm.hpp.
class gpu_blas;

/// Queues kernels on one stream of one GPU. The pool is stream-ordered because of that: a freed block is next used by
/// work that is queued after all the work that used it before.
class engine {
 public:
  explicit engine(const engine_setup& setup) {
    gpu::use_device(setup.borrowed != nullptr ? gpu::device_of(*setup.borrowed)
                                              : setup.place_on_node % gpu::device_count());
    if (setup.borrowed == nullptr) own_stream_ = gpu::make_stream();
    const std::scoped_lock lock(instances_mutex());
    instance_.reset(setup.borrowed != nullptr ? new kokkos_space(*setup.borrowed) : new kokkos_space(own_stream_));
  }
  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;
  ~engine() {
    blas.reset();
    const std::scoped_lock lock(instances_mutex());
    instance_.reset();
    if (own_stream_ != nullptr) gpu::destroy(own_stream_);
    if (side_stream_ != nullptr) gpu::destroy(side_stream_);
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

  /// A second stream, which starts after the work so far. The rank's own waits for it from `join` on.
  gpu::stream fork() {
    const gpu::stream own = stream();
    if (side_stream_ == nullptr) side_stream_ = gpu::make_stream();
    gpu::order_after(side_stream_, own);
    return side_stream_;
  }
  void join() const { gpu::order_after(stream(), side_stream_); }

  template <class Kernel>
  void for_each(index_t items, index_t /*cost*/, const Kernel& kernel) {
    if (items == 0) return;
    static std::mutex mutex;  // Kokkos fills an unlocked table of its own on a kernel's first launch on each device
    const std::scoped_lock lock(mutex);
    // Without the hint Kokkos passes a large functor through constant memory, and makes the host wait for it.
    using policy = Kokkos::RangePolicy<kokkos_space, Kokkos::IndexType<index_t>>;
    Kokkos::parallel_for(Kokkos::Experimental::require(policy(*instance_, 0, items),
                                                       Kokkos::Experimental::WorkItemProperty::HintLightWeight),
                         kernel);
    gpu::check_launch();
  }

  /// Polls, because a collective on the stream may never end.
  void fence() {
    const gpu::stream queue = stream();
    for (const auto start = std::chrono::steady_clock::now(); !gpu::is_idle(queue); std::this_thread::yield()) {
      if (watchdog) watchdog(std::chrono::steady_clock::now() - start);
    }
  }

  void to_device(std::byte* to, const void* from, index_t bytes) { copy_and_wait(to, from, bytes); }

  [[nodiscard]] std::byte* reserve(index_t bytes) const {
    gpu::use_device(device());
    return gpu::allocate(static_cast<std::size_t>(bytes));
  }
  static void release(std::byte* data, index_t /*bytes*/) { gpu::deallocate(data); }

  /// Called while a fence waits, with the time so far. It throws to end the wait.
  std::function<void(std::chrono::duration<double>)> watchdog;
  std::shared_ptr<gpu_blas> blas;

 protected:
  void read(void* to, const std::byte* from, index_t bytes) { copy_and_wait(to, from, bytes); }

 private:
  // Kokkos records instances in tables that it does not lock.
  static std::mutex& instances_mutex() {
    static std::mutex mutex;
    return mutex;
  }

  // A copy with pageable memory may block until the stream drains, which only a fence does with a deadline.
  void copy_and_wait(void* to, const void* from, index_t bytes) {
    if (bytes == 0) return;
    fence();
    gpu::copy(to, from, static_cast<std::size_t>(bytes), stream());
    fence();
  }

  gpu::stream own_stream_ = nullptr;
  gpu::stream side_stream_ = nullptr;
  instance_ptr instance_;
};

}  // namespace gshard::detail
