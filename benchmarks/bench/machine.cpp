#include "machine.hpp"

#include <gshard/backend/cpu/host_memory.hpp>
#include <gshard/backend/runtime.hpp>
#include <gshard/core/impl/gpu_links.hpp>
#include <gshard/core/impl/settings.hpp>
#ifdef GSHARD_HAS_MPI
#include <gshard/core/impl/mpi_launcher.hpp>
#endif

namespace bench {
namespace {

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
  found.devices = visible_gpus();
  found.bytes = static_cast<double>(gpu::total_memory());
#else
  found.devices = available_cores();
  found.bytes = host_memory(found.processes_here);
#endif
  return found;
}

}  // namespace

machine_size this_machine() {
  static const machine_size found = measure_machine();
  return found;
}

}  // namespace bench
