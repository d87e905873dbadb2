#pragma once

#include <cstdint>
#include <optional>

#include "job.hpp"

namespace bench {

/// A top-2 layer of ReLU experts.
struct moe_request {
  std::int64_t tokens = 4096;
  std::int64_t groups = 4;
  std::int64_t model = 512;
  std::int64_t hidden = 2048;
  std::int64_t experts = 16;
  std::optional<std::int64_t> capacity;
  double capacity_factor = 1;
  bool dense = false;
  dtype type = dtype::f32;
  bool train = false;  // take the gradients of mean(y²) for the input and every weight
};

/// The three axes that a layer runs on: "data" splits the groups, "model" the hidden width, and the one between them,
/// under any other name, both groups and experts. Those not given have size 1.
grid moe_mesh(const grid& given);

/// Throws if the request is faulty. The job runs on a `moe_mesh`.
job make_moe_job(const moe_request& request);

}  // namespace bench
