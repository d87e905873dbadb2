#pragma once

#include <climits>
#include <functional>
#include <optional>
#include <utility>

#include "gshard/sharding/grid.hpp"

namespace gshard {

/// As a mesh size: whatever the launcher's process count leaves, or 1 without a launcher.
inline constexpr int rest = INT_MIN;

namespace detail {

inline constexpr int max_ranks = 1 << 20;

/// What a program asks for, in which one size may be `rest`.
struct mesh_request : grid {
  std::function<void(grid&)> assign_ranks;  // may be empty

  mesh_request() = default;
  mesh_request(grid mesh) : grid(std::move(mesh)) {}
};

/// Checks the sizes and replaces `rest`, given the number of MPI processes if there are any.
inline grid resolve_sizes(grid mesh, std::optional<int> processes) {
  const int open = mesh.sizes.find(rest);
  if (open >= 0) mesh.sizes[open] = 1;
  index_t ranks = 1;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis) {
    const int size = mesh.sizes[axis];
    if (size == rest) fail(error_kind::mesh, "mesh: only one size may be rest");
    if (size < 1) fail(error_kind::mesh, "mesh: axis ", mesh.names[axis], " has size ", size, "; it needs at least 1");
    ranks *= size;
    if (ranks > max_ranks) fail(error_kind::mesh, "mesh: the sizes give more than ", max_ranks, " ranks");
  }
  if (!processes) return mesh;
  if (open >= 0 && *processes % ranks != 0) {
    fail(error_kind::mesh, "mesh: the sizes beside rest give ", ranks, " ranks, which does not divide MPI's ",
         *processes, " processes");
  }
  if (open >= 0) mesh.sizes[open] = *processes / static_cast<int>(ranks);
  if (mesh.size() != *processes) {
    fail(error_kind::mesh, "mesh: ", describe(mesh), " needs ", ranks, " ranks, but MPI has ", *processes,
         " processes; change the sizes or the process count");
  }
  return mesh;
}

inline grid resolve(const mesh_request& asked, std::optional<int> processes) {
  grid mesh = resolve_sizes(asked, processes);
  if (asked.assign_ranks) asked.assign_ranks(mesh);
  return mesh;
}

}  // namespace detail
}  // namespace gshard
