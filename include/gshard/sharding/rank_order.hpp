#pragma once

// Orders of ranks in which chosen axes join neighbours. Each gives the rank at every row-major position of a mesh.

#include <vector>

#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

std::vector<int> ranks_on_nodes(const grid& mesh, axis_list inner, int per_node);

std::vector<int> ranks_on_torus(const grid& mesh, axis_list inner, const std::vector<int>& sides, int per_node);

}  // namespace gshard::detail
