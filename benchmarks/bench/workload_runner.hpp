#pragma once

#include <string>
#include <vector>

namespace bench {

/// Runs a file's cases under Google Benchmark, which takes `flags`. Throws if a case gives a wrong result.
void run_workloads(const std::string& path, std::vector<std::string> flags);

}  // namespace bench
