#pragma once

#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "gshard/backend/platform.hpp"
#include "gshard/base/error.hpp"
#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu_runtime.hpp"
#endif

namespace gshard::detail {

using kokkos_space = Kokkos::DefaultExecutionSpace;

/// Starts Kokkos unless the program has, and in that case ends it at exit.
inline void start_backend([[maybe_unused]] int place_on_node) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (Kokkos::is_finalized()) fail(error_kind::mesh, "mesh: Kokkos has been finalised; call Kokkos::finalize last");
  if (Kokkos::is_initialized()) return;
  Kokkos::InitializationSettings settings;
  settings.set_disable_warnings(true);  // they ask for OMP_PROC_BIND, which would put every rank's thread on one core
#ifdef GSHARD_DETAIL_GPU
  // Kokkos would go by a launcher's variables, which not all launchers set. The id counts among the visible GPUs.
  const auto visible = static_cast<int>(gpu::visible_devices().size());
  if (!kokkos_is_told_a_device()) settings.set_device_id(place_on_node % visible);
#endif
  Kokkos::initialize(settings);
  std::atexit([] {
    if (!Kokkos::is_finalized()) Kokkos::finalize();
  });
}

/// The cores that this process may run on.
inline int available_cores() {
  return on_gpu ? static_cast<int>(std::thread::hardware_concurrency()) : kokkos_space().concurrency();
}

/// A tensor may outlive Kokkos::finalize, after which destroying an instance aborts.
struct instance_deleter {
  void operator()(kokkos_space* instance) const {
    if (!Kokkos::is_finalized()) std::default_delete<kokkos_space>()(instance);
  }
};

using instance_ptr = std::unique_ptr<kokkos_space, instance_deleter>;

}  // namespace gshard::detail
