#pragma once

#include <climits>
#include <functional>
#include <utility>

#include "gshard/sharding/grid.hpp"

namespace gshard {

/// As a mesh size: whatever the launcher's process count leaves, or 1 without a launcher.
inline constexpr int rest = INT_MIN;

namespace detail {

/// What a program asks for, in which one size may be `rest`.
struct mesh_request : grid {
  std::function<void(grid&)> assign_ranks;  // may be empty

  mesh_request() = default;
  mesh_request(grid mesh) : grid(std::move(mesh)) {}
};

}  // namespace detail

}  // namespace gshard
