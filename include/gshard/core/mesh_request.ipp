#pragma once

#include <optional>

#include "gshard/base/config.hpp"
#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/core/mesh_request.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE grid resolve_sizes(grid mesh, std::optional<int> processes) {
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

GSHARD_DETAIL_INLINE grid resolve(const mesh_request& asked, std::optional<int> processes) {
  grid mesh = resolve_sizes(asked, processes);
  if (asked.assign_ranks) asked.assign_ranks(mesh);
  return mesh;
}

}  // namespace gshard::detail
