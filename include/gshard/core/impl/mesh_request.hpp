#pragma once

#include <optional>

#include "gshard/core/mesh_request.hpp"

namespace gshard::detail {

inline constexpr int max_ranks = 1 << 20;

/// Checks the sizes and replaces `rest`, given the number of MPI processes if there are any.
grid resolve_sizes(grid mesh, std::optional<int> processes);

grid resolve(const mesh_request& asked, std::optional<int> processes);

}  // namespace gshard::detail
