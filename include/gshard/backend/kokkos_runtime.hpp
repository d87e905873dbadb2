#pragma once

#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "gshard/backend/platform.hpp"
#include "gshard/base/error.hpp"
#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu/runtime.hpp"
#endif

namespace gshard::detail {

using kokkos_space = Kokkos::DefaultExecutionSpace;

/// A tensor may outlive Kokkos::finalize, after which destroying an instance aborts.
struct instance_deleter {
  void operator()(kokkos_space* instance) const {
    if (!Kokkos::is_finalized()) std::default_delete<kokkos_space>()(instance);
  }
};

using instance_ptr = std::unique_ptr<kokkos_space, instance_deleter>;

}  // namespace gshard::detail
