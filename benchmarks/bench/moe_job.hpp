#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

inline const std::vector<std::string> router_names{"top2", "top1", "top_k", "expert_choice", "grouped_sigmoid"};
inline const std::vector<std::string> expert_names{"relu", "gelu", "swiglu"};
inline const std::vector<std::string> weights_names{"plain", "exact", "int8", "int4"};

struct moe_request {
  std::int64_t tokens = 4096;
  std::int64_t groups = 4;
  std::int64_t model = 512;
  std::int64_t hidden = 2048;
  std::int64_t experts = 16;
  std::optional<std::int64_t> capacity;
  std::optional<double> capacity_factor = std::nullopt;  // with neither, the router's default
  std::optional<std::int64_t> k = std::nullopt;          // experts per token
  std::string router = "top2";
  std::string expert = "relu";
  bool dense = false;
  std::string weights = "plain";  // of the experts
  dtype type = dtype::f32;
  bool train = false;  // take the gradients of mean(y²) for the input and every weight
};

/// The three axes that a layer runs on: "data" splits the groups, "model" the hidden width, and the one between them,
/// under any other name, both groups and experts. Those not given have size 1.
grid moe_mesh(const grid& given);

/// Throws if the request is faulty. The job runs on a `moe_mesh`.
job make_moe_job(const moe_request& request);

}  // namespace bench
