#pragma once

#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

struct workload {
  std::string name;
  job work;
};

struct workload_file {
  grid mesh;  // with one axis above size 1, which splits einsum labels, an image's rows, or groups and experts
  std::vector<workload> cases;
};

/// Throws an error that names the file, the case and the field.
workload_file read_workloads(const std::string& path);

}  // namespace bench
