#include "machine.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <gshard/backend/runtime.hpp>
#include <gshard/core/settings.hpp>
#ifdef GSHARD_HAS_MPI
#include <gshard/core/mpi_launcher.hpp>
#endif

namespace bench {
namespace {

[[maybe_unused]] double host_bytes(int processes) {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const char* container : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double limit = 0; std::ifstream(container) >> limit) bytes = std::min(bytes, limit);
  }
  rlimit each{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &each);
  return std::min(bytes, processes * static_cast<double>(each.rlim_cur));
}

machine_size measure_machine() {
  using namespace gshard::detail;
  machine_size found;
  int place = 0;  // NOLINT(misc-const-correctness): it is set only with MPI
#ifdef GSHARD_HAS_MPI
  if (under_mpi_launcher()) {
    MPI_Comm_size(MPI_COMM_WORLD, &found.processes.emplace());
    const mpi_node node(MPI_COMM_WORLD);
    found.processes_here = node.size();
    place = node.place();
  }
#endif
  start_backend(place);
#ifdef GSHARD_DETAIL_GPU
  found.devices = gpu::device_count();
  found.bytes = static_cast<double>(gpu::total_memory());
#else
  found.devices = available_cores();
  found.bytes = host_bytes(found.processes_here);
#endif
  return found;
}

}  // namespace

machine_size this_machine() {
  static const machine_size found = measure_machine();
  return found;
}

}  // namespace bench
