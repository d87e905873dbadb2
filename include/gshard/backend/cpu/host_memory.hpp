#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace gshard::detail {

/// The bytes that so many processes may take together: the machine's memory, within the limits of their control group
/// and of those above it, which a container or a batch system sets, and of their address space.
inline double host_memory(int processes) {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  const auto obey = [&](const std::string& root, std::filesystem::path group, const char* file) {
    for (bool more = true; more; group = group.parent_path()) {
      if (double limit = 0; std::ifstream(root + (group / file).string()) >> limit) bytes = std::min(bytes, limit);
      more = group.has_relative_path();
    }
  };
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) obey("/sys/fs/cgroup", group, "memory.max");
    if (line.find(":memory:") != std::string::npos) obey("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes");
  }
  rlimit each{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &each);
  return std::min(bytes, processes * static_cast<double>(each.rlim_cur));
}

}  // namespace gshard::detail
