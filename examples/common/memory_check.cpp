#include "common/memory_check.hpp"

#include <concepts>
#include <iomanip>
#include <sstream>
#include <stdexcept>

namespace common {

gs::topology device_like_this(int workers) {
  constexpr bool is_cpu = std::same_as<gs::memory_space, gs::host_space>;
  gs::topology device = gs::topology::named("h100");
  device.cpu_workers = is_cpu ? workers : 0;
  device.pads_slots = !is_cpu;
  return device;
}

void refuse_size(std::int64_t needed, std::int64_t limit) {
  constexpr double gib = 1 << 30;
  std::ostringstream cause;
  cause << std::fixed << std::setprecision(1) << "the run does not fit in memory: a rank needs at least " << needed
        << " bytes (" << static_cast<double>(needed) / gib << " GiB), and has " << static_cast<double>(limit) / gib
        << " GiB; use a smaller model or batch, --remat, or more machines";
  throw std::runtime_error(cause.str());
}

}  // namespace common
