#pragma once

#include <optional>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "job.hpp"

namespace bench {

struct einsum_request {
  std::string equation;
  size_table sizes;
  std::vector<std::string> inputs;    // a sharding per operand, or none if all are whole
  std::optional<std::string> output;  // inferred if there is none
  dtype type = dtype::f32;
  bool ring = false;
};

struct equation_terms {
  std::vector<gs::detail::labels> inputs;
  gs::detail::labels output;
};

/// Throws if the equation is faulty, or the shardings are not one per operand.
equation_terms parse_terms(const einsum_request& request);

bool has_ring_form(einsum_request request, const grid& mesh);

/// Throws if the request is faulty. Only the mesh's names matter here.
job make_einsum_job(const einsum_request& request, const grid& mesh);

}  // namespace bench
