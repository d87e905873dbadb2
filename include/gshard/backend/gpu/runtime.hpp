#pragma once

// The few calls of the CUDA and HIP runtimes that Kokkos does not wrap. They differ only in their prefix.

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "gshard/backend/gpu/choice.hpp"
#include "gshard/backend/platform.hpp"
#include "gshard/base/error.hpp"

#ifdef KOKKOS_ENABLE_CUDA
#define GSHARD_RUNTIME(name) cuda##name
#else
#define GSHARD_RUNTIME(name) hip##name
#endif

namespace gshard::detail::gpu {

using stream = GSHARD_RUNTIME(Stream_t);

inline void check(GSHARD_RUNTIME(Error_t) status, const char* action) {
  if (status != GSHARD_RUNTIME(Success)) {
    fail(error_kind::backend, "the GPU failed ", action, ": ", GSHARD_RUNTIME(GetErrorString)(status));
  }
}

/// Forgets an error that has been dealt with, which Kokkos would otherwise report as its own.
inline void clear_error() { static_cast<void>(GSHARD_RUNTIME(GetLastError)()); }

/// Kokkos checks this only in its debug builds.
inline void check_launch() { check(GSHARD_RUNTIME(GetLastError)(), "to launch a kernel"); }

inline int device_count() {
  int count = 0;
  check(GSHARD_RUNTIME(GetDeviceCount)(&count), "to start");
  return count;
}

inline std::vector<int> visible_devices() {
  return listed_devices(environment("KOKKOS_VISIBLE_DEVICES"), device_count());
}

/// The first thread of a process has the GPU that Kokkos chose, and the others take the visible ones after it.
inline int device_of_thread(int thread) {
  const std::vector<int> visible = visible_devices();
  return visible[static_cast<std::size_t>(Kokkos::device_id() + thread) % visible.size()];
}

inline void use_device(int device) { check(GSHARD_RUNTIME(SetDevice)(device), "to select a device"); }

using bus_address = std::array<char, 32>;

inline bus_address address_of(int device) {
  bus_address address{};
  check(GSHARD_RUNTIME(DeviceGetPCIBusId)(address.data(), static_cast<int>(address.size()), device), "to name itself");
  return address;
}

inline std::size_t total_memory() {
  std::size_t unused = 0;
  std::size_t total = 0;
  check(GSHARD_RUNTIME(MemGetInfo)(&unused, &total), "to report its memory");
  return total;
}

/// Lets kernels on the current device touch the other's memory.
inline void reach_device(int other) {
  const auto status = GSHARD_RUNTIME(DeviceEnablePeerAccess)(other, 0);
  clear_error();
  if (status == GSHARD_RUNTIME(ErrorPeerAccessAlreadyEnabled)) return;
  check(status, "to reach another GPU's memory, so use NCCL or MPI");
}

/// A stream is never destroyed, only lent again. A program may still hold it in a copy of a rank's instance, or in a
/// View that it allocated there, and neither keeps it alive.
class borrowed_stream {
 public:
  explicit borrowed_stream(int device) : device_(device) {
    const std::scoped_lock lock(spares().mutex);
    if (auto spare = spares().streams.extract(device)) {
      queue_ = spare.mapped();
      return;
    }
    use_device(device);
    check(GSHARD_RUNTIME(StreamCreateWithFlags)(&queue_, GSHARD_RUNTIME(StreamNonBlocking)), "to make a stream");
  }
  borrowed_stream(const borrowed_stream&) = delete;
  borrowed_stream& operator=(const borrowed_stream&) = delete;

  ~borrowed_stream() {
    const std::scoped_lock lock(spares().mutex);
    spares().streams.emplace(device_, queue_);
  }

  [[nodiscard]] stream get() const { return queue_; }

 private:
  struct spare_streams {
    std::mutex mutex;
    std::multimap<int, stream> streams;  // by device
  };

  static spare_streams& spares() {
    static auto* const all = new spare_streams;  // a static tensor may go after any static
    return *all;
  }

  int device_;
  stream queue_{};
};

/// The place in a stream that it has been filled up to.
class event {
 public:
  explicit event(stream queue) {
    handle made{};
    check(GSHARD_RUNTIME(EventCreateWithFlags)(&made, GSHARD_RUNTIME(EventDisableTiming)), "to make an event");
    // One that is destroyed lasts until it is reached.
    handle_.reset(made, [](handle unused) { static_cast<void>(GSHARD_RUNTIME(EventDestroy)(unused)); });
    check(GSHARD_RUNTIME(EventRecord)(made, queue), "to record an event");
  }

  /// For any thread.
  [[nodiscard]] bool is_reached(int device) const {
    static_cast<void>(GSHARD_RUNTIME(SetDevice)(device));
    const bool is_running = GSHARD_RUNTIME(EventQuery)(handle_.get()) == GSHARD_RUNTIME(ErrorNotReady);
    if (is_running) clear_error();
    return !is_running;
  }

  /// What is queued on that stream from now on waits for it.
  void precede(stream later) const {
    check(GSHARD_RUNTIME(StreamWaitEvent)(later, handle_.get(), 0), "to order two streams");
  }

 private:
  using handle = GSHARD_RUNTIME(Event_t);

  std::shared_ptr<std::remove_pointer_t<handle>> handle_;
};

inline bool is_idle(stream queue) {
  const auto status = GSHARD_RUNTIME(StreamQuery)(queue);
  if (status != GSHARD_RUNTIME(ErrorNotReady)) check(status, "in a kernel or a copy");
  if (status != GSHARD_RUNTIME(Success)) clear_error();
  return status == GSHARD_RUNTIME(Success);
}

inline void copy(void* to, const void* from, std::size_t bytes, stream queue) {
  check(GSHARD_RUNTIME(MemcpyAsync)(to, from, bytes, GSHARD_RUNTIME(MemcpyDefault), queue), "to copy");
}

/// Null if there is no room.
inline std::byte* allocate(std::size_t bytes) {
  void* data = nullptr;
  const auto status = GSHARD_RUNTIME(Malloc)(&data, bytes);
  if (status != GSHARD_RUNTIME(ErrorMemoryAllocation)) check(status, "to allocate");
  if (status != GSHARD_RUNTIME(Success)) clear_error();
  return status == GSHARD_RUNTIME(Success) ? static_cast<std::byte*>(data) : nullptr;
}

/// Waits for the device first.
inline void deallocate(std::byte* data) { static_cast<void>(GSHARD_RUNTIME(Free)(data)); }

/// Host memory that a copy can read while the host goes on.
inline std::byte* allocate_pinned(std::size_t bytes) {
  void* data = nullptr;
#ifdef KOKKOS_ENABLE_CUDA
  check(cudaMallocHost(&data, bytes), "to pin host memory");
#else
  check(hipHostMalloc(&data, bytes, hipHostMallocDefault), "to pin host memory");
#endif
  return static_cast<std::byte*>(data);
}

/// Waits for the device first.
inline void deallocate_pinned(std::byte* data) {
#ifdef KOKKOS_ENABLE_CUDA
  static_cast<void>(cudaFreeHost(data));
#else
  static_cast<void>(hipHostFree(data));
#endif
}

#ifdef KOKKOS_ENABLE_CUDA
inline constexpr int warp_size = 32;
using pointer_attributes = cudaPointerAttributes;
inline stream stream_of(const Kokkos::Cuda& instance) { return instance.cuda_stream(); }
inline int device_of(const Kokkos::Cuda& instance) { return instance.cuda_device(); }
#else
inline constexpr int warp_size = 64;
using pointer_attributes = hipPointerAttribute_t;
inline stream stream_of(const Kokkos::HIP& instance) { return instance.hip_stream(); }
inline int device_of(const Kokkos::HIP& instance) { return instance.hip_device(); }
#endif

inline int device_holding(const void* memory) {
  pointer_attributes attributes{};
  check(GSHARD_RUNTIME(PointerGetAttributes)(&attributes, memory), "to find an address");
  return attributes.device;
}

}  // namespace gshard::detail::gpu

#undef GSHARD_RUNTIME
