#pragma once

// What the environment says about how a mesh starts.

#include <optional>

#include "gshard/base/impl/environment.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

struct run_settings {
  static constexpr seconds default_timeout{600};

  seconds timeout{number_setting("GSHARD_TIMEOUT", 0.001, 1e9).value_or(default_timeout.count())};
  int workers = static_cast<int>(number_setting("GSHARD_THREADS", 1, 4096).value_or(0));  // 0 shares the cores out
  bool gpu_aware_mpi = switch_setting("GSHARD_GPU_AWARE_MPI").value_or(false);
  std::optional<bool> uses_nccl = switch_setting("GSHARD_NCCL");
  std::optional<bool> pads_slots = switch_setting("GSHARD_PAD_SLOTS");
  const char* trace_file = environment("GSHARD_TRACE");
  const char* dry_run_sizes = environment("GSHARD_DRY_RUN");
  bool overlaps = switch_setting("GSHARD_OVERLAP").value_or(true);
  index_t mpi_message_bytes = index_t{256} << 10;  // a multiple of every element's size
};

}  // namespace gshard::detail
