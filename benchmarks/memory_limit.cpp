#include "memory_limit.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#ifdef GSHARD_HAS_MPI
#include <gshard/core/mpi_launcher.hpp>
#endif

namespace bench {
namespace {

using namespace gs::detail;

double machine_bytes() {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  for (const char* container : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double limit = 0; std::ifstream(container) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

double process_bytes() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return static_cast<double>(limit.rlim_cur);
}

}  // namespace

std::optional<std::string> memory_shortfall(const job& work, const context_ptr& ranks, bool with_check) {
  const grid& mesh = ranks->mesh();
  int on_machine = mesh.size();
  int processes = 1;
#ifdef GSHARD_HAS_MPI
  if (under_mpi_launcher()) processes = on_machine = mpi_node(MPI_COMM_WORLD).size();
#endif
  double needed = on_machine * work.bytes_per_rank(mesh);
  if (with_check) needed += on_machine * work.result_bytes + work.bytes_per_rank(with_one_rank(mesh));
  double available = std::min(machine_bytes(), processes * process_bytes());  // NOLINT(misc-const-correctness)
#ifdef GSHARD_GPU
  available = static_cast<double>(gpu::total_memory()) * std::min(on_machine, gpu::device_count());
#endif
  if (all_reduce_host(*ranks, "gshard-bench", needed / available, gs::reduce_op::max) <= 1) return std::nullopt;
  constexpr double gib = 1 << 30;
  return text(std::setprecision(3), "the job does not fit in memory: it needs at least ", needed / gib,
              " GiB on this machine, which has ", available / gib, " GiB; use smaller sizes or more machines");
}

}  // namespace bench
