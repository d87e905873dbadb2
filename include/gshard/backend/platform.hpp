#pragma once

// What this build runs on. GSHARD_DETAIL_GPU is set when Kokkos's default execution space is CUDA or HIP.

#ifdef GSHARD_USE_KOKKOS
#include <Kokkos_Core.hpp>
#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
#define GSHARD_DETAIL_GPU
#endif
#endif

#include <concepts>
#include <cstdint>

namespace gshard {

#ifdef GSHARD_USE_KOKKOS
using host_space = Kokkos::HostSpace;
#else
/// Memory that the host can read.
struct host_space {};
#endif

/// Where this build keeps tensors.
#ifdef GSHARD_GUARD_MEMORY
struct memory_space {};
#elif defined(GSHARD_USE_KOKKOS)
using memory_space = Kokkos::DefaultExecutionSpace::memory_space;
#else
/// Where tensors live. With Kokkos it is the default execution space's, which the host may be unable to read.
using memory_space = host_space;
#endif

namespace detail {

#ifdef GSHARD_DETAIL_GPU
inline constexpr bool on_gpu = true;
#else
inline constexpr bool on_gpu = false;
#endif

/// False on a GPU, and in the guarded build that stands in for one.
inline constexpr bool host_reads_tensors = std::same_as<memory_space, host_space>;

#ifdef GSHARD_USE_KOKKOS
static_assert(on_gpu || std::same_as<Kokkos::DefaultExecutionSpace::memory_space, host_space>,
              "gshard: this Kokkos runs on a device other than CUDA or HIP; build with GSHARD_BACKEND=tbb");
#endif

/// Of the threads that share a row; see teams.hpp.
inline constexpr int largest_team = 512;

/// A larger copy to a GPU makes the host wait.
inline constexpr std::int64_t largest_queued_upload = std::int64_t{8} << 20;

struct kernel_set;

/// What a rank's engine is made from.
struct engine_setup {
  int workers = 1;
  int thread = 0;  // among the ranks of one process; it chooses the GPU
  bool dry = false;
  bool tiles_for_cache = host_reads_tensors;  // a dry run does as the modelled device would
  const kernel_set* kernels = nullptr;        // for a CPU; by default the fastest that it runs
#ifdef GSHARD_USE_KOKKOS
  const Kokkos::DefaultExecutionSpace* borrowed = nullptr;
#endif
};

}  // namespace detail
}  // namespace gshard
