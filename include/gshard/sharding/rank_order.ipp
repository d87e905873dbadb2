#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <tuple>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/sharding/rank_order.hpp"

namespace gshard::detail {

/// The n-th line along `inner` takes the n-th run of ranks in `lines`.
inline std::vector<int> ranks_by_lines(const grid& mesh, axis_list inner, const std::vector<int>& lines) {
  axis_list outer;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis) {
    if (!has(inner.set(), axis)) outer.push_back(axis);
  }
  std::vector<int> ranks;
  ranks.reserve(lines.size());
  for (int position = 0; position < mesh.size(); ++position) {
    const index_t at = mesh.shard_index(position, outer) * mesh.size(inner.set()) + mesh.shard_index(position, inner);
    ranks.push_back(lines[static_cast<std::size_t>(at)]);
  }
  return ranks;
}

GSHARD_DETAIL_INLINE std::vector<int> ranks_on_nodes(const grid& mesh, axis_list inner, int per_node) {
  const int length = mesh.size(inner.set());
  if (per_node < 1 || (per_node % length != 0 && length % per_node != 0)) {
    fail(error_kind::mesh, "on_nodes: lines of ", length, " ranks along ", describe_axes(inner.set(), mesh.names),
         " do not fit nodes of ", per_node, "; one size must divide the other");
  }
  std::vector<int> lines(static_cast<std::size_t>(mesh.size()));
  std::iota(lines.begin(), lines.end(), 0);
  return ranks_by_lines(mesh, inner, lines);
}

/// Visits every cell of a box by single steps, turning back at the end of each row.
inline std::vector<dims> snake_through(const dims& tile) {
  std::vector<dims> path;
  for (index_t i = 0; i < product(tile); ++i) {
    dims& cell = path.emplace_back(unravelled(i, tile));
    for (int d = 1; d < tile.size(); ++d) {
      if (i / product(tile, d) % 2 == 1) cell[d] = tile[d] - 1 - cell[d];
    }
  }
  return path;
}

/// The same, but it leaves one lane along `spine` free for the way back. That closes the path if `spine`'s side is
/// even.
inline std::vector<dims> tour_of(const dims& tile, int spine) {
  std::vector<dims> layer = snake_through(with_size(tile, spine, 1));
  const dims lane = layer.front();
  layer.erase(layer.begin());
  std::vector<dims> path;
  for (index_t level = 0; level < tile[spine]; ++level) {
    for (const dims& cell : layer) path.push_back(with_size(cell, spine, level));
    std::ranges::reverse(layer);
  }
  for (index_t level = tile[spine] - 1; level >= 0; --level) path.push_back(with_size(lane, spine, level));
  return path;
}

inline index_t hops_between(const dims& a, const dims& b, const dims& torus) {
  index_t hops = 0;
  for (int d = 0; d < torus.size(); ++d) hops += std::min(std::abs(a[d] - b[d]), torus[d] - std::abs(a[d] - b[d]));
  return hops;
}

/// A path through a box that tiles the torus.
struct torus_line {
  dims tile;
  std::vector<dims> path;

  /// Less is better: no long step, then a short way from the end back to the start, then a compact box.
  [[nodiscard]] auto cost(const dims& torus) const {
    const auto is_jump = [&](const dims& a, const dims& b) { return hops_between(a, b, torus) > 1; };
    return std::tuple(std::ranges::adjacent_find(path, is_jump) != path.end(),
                      hops_between(path.front(), path.back(), torus), std::reduce(tile.begin(), tile.end()));
  }
};

/// Tries every way to finish `tile` with `rest` more nodes.
inline void find_best_line(const dims& torus, dims tile, index_t rest, torus_line& best) {
  if (tile.size() < torus.size()) {
    const index_t most = std::gcd(torus[tile.size()], rest);
    tile.push_back(1);
    for (; tile.back() <= most; ++tile.back()) {
      if (most % tile.back() == 0) find_best_line(torus, tile, rest / tile.back(), best);
    }
    return;
  }
  for (int spine = -1; rest == 1 && spine < tile.size(); ++spine) {
    const torus_line next{tile, spine < 0 ? snake_through(tile) : tour_of(tile, spine)};
    if (best.path.empty() || next.cost(torus) < best.cost(torus)) best = next;
  }
}

GSHARD_DETAIL_INLINE std::vector<int> ranks_on_torus(const grid& mesh, axis_list inner, const std::vector<int>& sides,
                                                     int per_node) {
  double devices = std::max(per_node, 0);
  for (const int side : sides) devices *= std::max(side, 0);
  if (sides.size() > max_dims || devices != mesh.size()) {
    fail(error_kind::mesh, "on_torus: a torus of ", joined(sides, " x "), " nodes of ", per_node,
         " does not hold exactly the mesh's ", mesh.size(), " ranks in at most ", max_dims, " dimensions");
  }
  const dims torus = dims::from(sides);
  const int together = std::gcd(mesh.size(inner.set()), per_node);  // ranks of one line on one node
  torus_line line;
  find_best_line(torus, {}, mesh.size(inner.set()) / together, line);
  dims tiles = torus;
  for (int d = 0; d < torus.size(); ++d) tiles[d] /= line.tile[d];
  std::vector<int> lines;
  for (index_t i = 0; i < product(tiles) * (per_node / together); ++i) {
    const dims corner = unravelled(i / (per_node / together), tiles);
    for (const dims& cell : line.path) {
      index_t node = 0;
      for (int d = 0; d < torus.size(); ++d) node = node * torus[d] + corner[d] * line.tile[d] + cell[d];
      const auto first = static_cast<int>(node * per_node + i * together % per_node);
      for (int rank = first; rank < first + together; ++rank) lines.push_back(rank);
    }
  }
  return ranks_by_lines(mesh, inner, lines);
}

}  // namespace gshard::detail
