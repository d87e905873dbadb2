#pragma once

#include <cstdlib>
#include <mutex>
#include <thread>

#include "gshard/backend/kokkos_runtime.hpp"
#include "gshard/backend/runtime.hpp"
#include "gshard/base/config.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void start_backend([[maybe_unused]] int place_on_node) {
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

GSHARD_DETAIL_INLINE int available_cores() {
  return on_gpu ? static_cast<int>(std::thread::hardware_concurrency()) : kokkos_space().concurrency();
}

}  // namespace gshard::detail
