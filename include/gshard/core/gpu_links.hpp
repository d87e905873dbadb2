#pragma once

// Chooses how GPUs exchange data: by NCCL if each rank has its own, else by the hosts' transport.

#include <memory>
#include <utility>

#include "gshard/base/environment.hpp"
#include "gshard/core/context.hpp"
#ifdef GSHARD_HAS_NCCL
#include "gshard/comm/nccl.hpp"
#endif

namespace gshard::detail {

/// 0 where kernels run on the CPU.
inline int visible_gpus() {
#ifdef GSHARD_DETAIL_GPU
  return gpu::device_count();
#else
  return 0;
#endif
}

/// A collective on GPUs, and nothing on the CPU. `own_gpu` says that no other rank has this one's.
inline void link_gpus([[maybe_unused]] context& self, [[maybe_unused]] bool own_gpu, [[maybe_unused]] bool threads,
                      [[maybe_unused]] seconds timeout) {
#ifdef GSHARD_DETAIL_GPU
  if (self.mesh().size() == 1) return;
#ifdef GSHARD_HAS_NCCL
  const bool wanted = switch_setting("GSHARD_NCCL").value_or(own_gpu);
  if (threads ? wanted : all_reduce_host<index_t>(self, "mesh", wanted ? 1 : 0, reduce_op::min) == 1) {
    self.connect(
        std::make_unique<nccl_transport<engine>>(self.disconnect(), self.space(), self.space(), self.rank(), timeout));
    return;
  }
#endif
  for (int other = 0; threads && other < std::min(self.mesh().size(), gpu::device_count()); ++other) {
    if (other != self.space().device()) gpu::reach_device(other);
  }
#endif
}

}  // namespace gshard::detail
