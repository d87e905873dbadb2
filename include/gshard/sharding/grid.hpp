#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "gshard/sharding/layout.hpp"

namespace gshard::detail {

struct interval {
  index_t offset = 0;
  index_t size = 0;

  friend constexpr bool operator==(interval, interval) = default;
};

/// The `index`-th of `count` blocks of ceil(size / count). The last ones are short or empty.
constexpr interval block_of(interval range, index_t count, index_t index) {
  const index_t block = ceil_div(range.size, count);
  const index_t start = std::min(block * index, range.size);
  return {range.offset + start, std::min(block, range.size - start)};
}

/// A rectangular part of a tensor, in global coordinates.
struct box {
  dims offset;
  dims shape;

  constexpr void push_back(interval range) {
    offset.push_back(range.offset);
    shape.push_back(range.size);
  }
  constexpr void set(int dim, interval range) {
    offset[dim] = range.offset;
    shape[dim] = range.size;
  }
  constexpr interval operator[](int dim) const { return {offset[dim], shape[dim]}; }
  [[nodiscard]] constexpr index_t size() const { return product(shape); }

  friend constexpr bool operator==(const box&, const box&) = default;
};

constexpr interval overlap(interval a, interval b) {
  const index_t start = std::max(a.offset, b.offset);
  return {start, std::max<index_t>(std::min(a.offset + a.size, b.offset + b.size) - start, 0)};
}

constexpr box overlap(const box& a, const box& b) {
  box both;
  for (int d = 0; d < a.shape.size(); ++d) both.push_back(overlap(a[d], b[d]));
  return both;
}

/// A device assignment. A position is a place in the mesh, counted in row-major order.
struct rank_table {
  std::vector<int> ranks;      // by position
  std::vector<int> positions;  // by rank
  axis_list inner;             // were laid on neighbours, the minor one closest
};

/// A mesh's run-time sizes. The names must outlive it.
struct grid {
  fixed_vector<int, max_axes> sizes;
  fixed_vector<std::string_view, max_axes> names;
  std::shared_ptr<const rank_table> order = nullptr;  // with none, a rank is its position

  [[nodiscard]] int rank_at(int position) const {
    return order ? order->ranks[static_cast<std::size_t>(position)] : position;
  }
  [[nodiscard]] int position_of(int rank) const {
    return order ? order->positions[static_cast<std::size_t>(rank)] : rank;
  }

  void assign(std::vector<int> ranks, axis_list inner);

  [[nodiscard]] axis_set all_axes() const { return only(sizes.size()) - 1; }

  /// The axes of size 1, along which nothing ever moves.
  [[nodiscard]] axis_set unit_axes() const {
    axis_set axes = 0;
    for (int axis = 0; axis < sizes.size(); ++axis) axes |= sizes[axis] == 1 ? only(axis) : 0;
    return axes;
  }

  [[nodiscard]] int size(axis_set axes = ~axis_set{0}) const {
    int ranks = 1;
    for (int axis = 0; axis < sizes.size(); ++axis) ranks *= has(axes, axis) ? sizes[axis] : 1;
    return ranks;
  }

  [[nodiscard]] int stride(int axis) const { return size(~(only(axis + 1) - 1)); }
  [[nodiscard]] int coordinate(int rank, int axis) const { return position_of(rank) / stride(axis) % sizes[axis]; }

  /// The rank that differs from `rank` only in having this coordinate along `axis`.
  [[nodiscard]] int moved(int rank, int axis, int to) const {
    return rank_at(position_of(rank) + (to - coordinate(rank, axis)) * stride(axis));
  }

  /// The ranks that differ from `rank` only along `axes`, in the order of their positions.
  [[nodiscard]] std::vector<int> ranks_along(int rank, axis_set axes) const;

  /// Of these axes, the one whose ranks are closest: the one laid on neighbours, or else the closest in number.
  [[nodiscard]] int innermost(axis_set axes) const;

  [[nodiscard]] bool is_first_along(int rank, axis_set axes) const;

  [[nodiscard]] interval interval_of(int rank, axis_list split, index_t length) const;

  /// Which of the shards that `split` makes is this rank's.
  [[nodiscard]] index_t shard_index(int rank, axis_list split) const;

  [[nodiscard]] box box_of(int rank, const layout& placed, const dims& shape) const;
};

std::string describe(const grid& mesh);

}  // namespace gshard::detail
