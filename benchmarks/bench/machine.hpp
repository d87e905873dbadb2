#pragma once

#include <optional>

namespace bench {

struct machine_size {
  std::optional<int> processes;  // of the launcher, if there is one
  int processes_here = 1;
  int devices = 1;   // GPUs, or else cores
  double bytes = 0;  // of a GPU, or that this machine lets the processes have
};

/// Under a launcher, the first call is a collective.
machine_size this_machine();

}  // namespace bench
