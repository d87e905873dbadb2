#pragma once

// The members of a mesh that need threads or the operating system.

#include <chrono>
#include <cstdint>
#include <future>
#include <thread>

#include "gshard/backend/cpu/host_memory.hpp"
#include "gshard/core/mesh.hpp"

namespace gshard::detail {

/// The ranks keep meeting while the work goes on. No wait is long, and a rank that stalls or dies is still found.
GSHARD_DETAIL_INLINE void run_on_first_rank(context& ranks, function_ref<void()> work) {
  constexpr std::chrono::milliseconds pause{20};
  const bool is_first = ranks.rank() == 0;
  if (ranks.mesh().size() == 1 || ranks.space().is_dry()) return is_first ? work() : void();
  std::future<void> done = is_first ? std::async(std::launch::async, work) : std::future<void>();
  const auto is_done = [&] { return is_first && done.wait_for(pause) == std::future_status::ready ? 1 : 0; };
  while (all_reduce_host<index_t>(ranks, "mesh.run_on_first", is_done(), reduce_op::max) == 0) {
    if (!is_first) std::this_thread::sleep_for(pause);
  }
  if (is_first) done.get();
}

GSHARD_DETAIL_INLINE std::int64_t memory_share(context& ranks) {
#ifdef GSHARD_DETAIL_GPU
  gpu::use_device(ranks.space().device());
  return static_cast<index_t>(gpu::total_memory()) / ranks.ranks_on_memory;
#else
  return static_cast<index_t>(host_memory(ranks.processes_on_node)) / ranks.ranks_on_memory;
#endif
}

}  // namespace gshard::detail
