#pragma once

#include <cstdint>
#include <functional>

#include "support/meshes.hpp"

namespace test {

/// What would stall a GPU's host.
struct host_costs {
  std::int64_t waits;
  std::int64_t allocations;
};

/// Of six calls of step(number), after four that warm it up.
host_costs warm_costs(const line& mesh, const std::function<void(std::uint64_t)>& step);

/// Trains a Transformer with an MoE layer of fixed capacity, from a stream of batches, with each kind of optimizer. It
/// requires warm steps to cost nothing, and the loss to fall.
void check_training_is_free_of_waits(const line& mesh);

}  // namespace test
