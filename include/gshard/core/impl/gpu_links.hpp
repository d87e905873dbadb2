#pragma once

// Chooses how GPUs exchange data: by NCCL if each rank has its own, else by the hosts' transport.

#include <algorithm>
#include <functional>
#include <memory>

#include "gshard/core/impl/settings.hpp"
#include "gshard/core/reductions.hpp"

#ifdef GSHARD_HAS_NCCL
#include "gshard/comm/nccl/transport.hpp"
#endif

namespace gshard::detail {

/// 0 where kernels run on the CPU.
inline int visible_gpus() {
#ifdef GSHARD_DETAIL_GPU
  return static_cast<int>(gpu::visible_devices().size());
#else
  return 0;
#endif
}

/// A collective on GPUs, and nothing on the CPU. With NCCL it gives the teardown, for a mesh that has no run to end.
inline std::function<void()> link_gpus([[maybe_unused]] context& self, [[maybe_unused]] bool threads,
                                       [[maybe_unused]] const run_settings& settings) {
#ifdef GSHARD_DETAIL_GPU
  if (self.mesh().size() == 1) return nullptr;
#ifdef GSHARD_HAS_NCCL
  const bool wanted = settings.uses_nccl.value_or(self.ranks_on_memory == 1);
  if (threads ? wanted : all_reduce_host<index_t>(self, "mesh", wanted ? 1 : 0, reduce_op::min) == 1) {
    const auto links = std::make_shared<nccl_communicators>(self.rank(), settings.timeout);
    self.connect(std::make_unique<nccl_transport<engine>>(self.disconnect(), self.space(), self.space(), links));
    self.overlap = {true, !settings.overlaps};
    return [links] { links->close(); };
  }
#endif
  for (int other = 0; threads && other < std::min(self.mesh().size(), visible_gpus()); ++other) {
    if (const int device = gpu::device_of_thread(other); device != self.space().device()) gpu::reach_device(device);
  }
#endif
  return nullptr;
}

}  // namespace gshard::detail
