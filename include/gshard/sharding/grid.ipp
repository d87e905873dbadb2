#pragma once

#include <algorithm>
#include <bit>
#include <climits>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::string describe(const grid& mesh) {
  std::string result;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis) {
    result += text(axis == 0 ? "" : ", ", mesh.names[axis], '=', mesh.sizes[axis]);
  }
  return result;
}

GSHARD_DETAIL_INLINE void grid::assign(std::vector<int> ranks, axis_list inner) {
  if (std::ssize(ranks) != size()) {
    fail(error_kind::mesh, "mesh: the device assignment lists ", ranks.size(), " ranks, but there are ", size());
  }
  std::vector<int> positions(ranks.size(), -1);
  for (int position = 0; const int rank : ranks) {
    if (rank < 0 || rank >= size() || std::exchange(positions[static_cast<std::size_t>(rank)], position++) >= 0) {
      fail(error_kind::mesh, "mesh: in the device assignment, rank ", rank, " is repeated or not from 0 to ",
           size() - 1);
    }
  }
  order = std::make_shared<const rank_table>(rank_table{std::move(ranks), std::move(positions), inner});
}

GSHARD_DETAIL_INLINE std::vector<int> grid::ranks_along(int rank, axis_set axes) const {
  std::vector<int> ranks{rank};
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (!has(axes, axis)) continue;
    for (const int start : std::exchange(ranks, {})) {
      for (int to = 0; to < sizes[axis]; ++to) ranks.push_back(moved(start, axis, to));
    }
  }
  return ranks;
}

GSHARD_DETAIL_INLINE int grid::innermost(axis_set axes) const {
  if (!order) return static_cast<int>(std::bit_width(axes)) - 1;
  if (const axis_list laid = order->inner.without(~axes); !laid.empty()) return laid.back();
  std::pair best{INT_MAX, 0};
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (!has(axes, axis)) continue;
    const auto [least, most] = std::ranges::minmax(ranks_along(rank_at(0), only(axis)));
    if (most - least <= best.first) best = {most - least, axis};
  }
  return best.second;
}

GSHARD_DETAIL_INLINE bool grid::is_first_along(int rank, axis_set axes) const {
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (has(axes, axis) && coordinate(rank, axis) != 0) return false;
  }
  return true;
}

GSHARD_DETAIL_INLINE interval grid::interval_of(int rank, axis_list split, index_t length) const {
  interval range{0, length};
  for (int i = 0; i < split.size(); ++i) range = block_of(range, sizes[split[i]], coordinate(rank, split[i]));
  return range;
}

GSHARD_DETAIL_INLINE index_t grid::shard_index(int rank, axis_list split) const {
  return interval_of(rank, split, size(split.set())).offset;
}

GSHARD_DETAIL_INLINE box grid::box_of(int rank, const layout& placed, const dims& shape) const {
  box part;
  for (int d = 0; d < shape.size(); ++d) part.push_back(interval_of(rank, placed[d], shape[d]));
  return part;
}

}  // namespace gshard::detail
