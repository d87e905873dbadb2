#pragma once

#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

/// Two ranks, on an axis that splits einsum labels, or a layer's groups and experts.
grid workload_mesh();

struct workload {
  std::string name;
  job work;
};

struct workload_file {
  std::vector<workload> cases;
  std::vector<std::string> skipped;  // a note for each case that this version cannot run
};

/// Throws an error that names the file, the case and the field.
workload_file read_workloads(const std::string& path);

}  // namespace bench
