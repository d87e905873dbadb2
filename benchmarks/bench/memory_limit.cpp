#include "memory_limit.hpp"

#include <algorithm>
#include <iomanip>

#include "machine.hpp"

namespace bench {

std::optional<std::string> memory_shortfall(const job& work, const context_ptr& ranks, bool with_check) {
  using namespace gs::detail;
  const grid& mesh = ranks->mesh();
  const machine_size here = this_machine();
  const int on_machine = here.processes ? here.processes_here : mesh.size();
  double needed = on_machine * work.bytes_per_rank(mesh);
  if (with_check) needed += on_machine * work.result_bytes + work.bytes_per_rank(with_one_rank(mesh));
  const double available = here.bytes * (on_gpu ? std::min(on_machine, here.devices) : 1);
  if (all_reduce_host(*ranks, "gshard-bench", needed / available, gs::reduce_op::max) <= 1) return std::nullopt;
  constexpr double gib = 1 << 30;
  return text(std::setprecision(3), "the job does not fit in memory: it needs at least ", needed / gib,
              " GiB on this machine, which has ", available / gib, " GiB; use smaller sizes or more machines");
}

}  // namespace bench
