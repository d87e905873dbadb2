#pragma once

#include <algorithm>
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
  [[nodiscard]] constexpr index_t size() const { return product(shape); }

  friend constexpr bool operator==(const box&, const box&) = default;
};

constexpr box overlap(const box& a, const box& b) {
  box both;
  for (int d = 0; d < a.shape.size(); ++d) {
    const index_t start = std::max(a.offset[d], b.offset[d]);
    const index_t stop = std::min(a.offset[d] + a.shape[d], b.offset[d] + b.shape[d]);
    both.push_back({start, std::max<index_t>(stop - start, 0)});
  }
  return both;
}

/// A mesh's run-time sizes, which ranks fill in row-major order. The names must outlive it.
struct grid {
  fixed_vector<int, max_axes> sizes;
  fixed_vector<std::string_view, max_axes> names;

  [[nodiscard]] constexpr axis_set all_axes() const { return only(sizes.size()) - 1; }

  /// The axes of size 1, along which nothing ever moves.
  [[nodiscard]] constexpr axis_set unit_axes() const {
    axis_set axes = 0;
    for (int axis = 0; axis < sizes.size(); ++axis) axes |= sizes[axis] == 1 ? only(axis) : 0;
    return axes;
  }

  [[nodiscard]] constexpr int size(axis_set axes = ~axis_set{0}) const {
    int ranks = 1;
    for (int axis = 0; axis < sizes.size(); ++axis) ranks *= has(axes, axis) ? sizes[axis] : 1;
    return ranks;
  }

  [[nodiscard]] constexpr int stride(int axis) const { return size(~(only(axis + 1) - 1)); }
  [[nodiscard]] constexpr int coordinate(int rank, int axis) const { return rank / stride(axis) % sizes[axis]; }

  /// The ranks that differ from `rank` only along `axes`, in ascending order.
  [[nodiscard]] std::vector<int> ranks_along(int rank, axis_set axes) const {
    std::vector<int> ranks(static_cast<std::size_t>(size(axes)), rank);
    for (std::size_t member = 0; member < ranks.size(); ++member) {
      auto rest = static_cast<int>(member);
      for (int axis = sizes.size() - 1; axis >= 0; --axis) {
        if (!has(axes, axis)) continue;
        ranks[member] += (rest % sizes[axis] - coordinate(rank, axis)) * stride(axis);
        rest /= sizes[axis];
      }
    }
    return ranks;
  }

  [[nodiscard]] constexpr bool is_first_along(int rank, axis_set axes) const {
    for (int axis = 0; axis < sizes.size(); ++axis) {
      if (has(axes, axis) && coordinate(rank, axis) != 0) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr interval interval_of(int rank, axis_list split, index_t length) const {
    interval range{0, length};
    for (int i = 0; i < split.size(); ++i) range = block_of(range, sizes[split[i]], coordinate(rank, split[i]));
    return range;
  }

  /// Which of the shards that `split` makes is this rank's.
  [[nodiscard]] constexpr index_t shard_index(int rank, axis_list split) const {
    return interval_of(rank, split, size(split.set())).offset;
  }

  [[nodiscard]] constexpr box box_of(int rank, const layout& placed, const dims& shape) const {
    box part;
    for (int d = 0; d < shape.size(); ++d) part.push_back(interval_of(rank, placed[d], shape[d]));
    return part;
  }
};

inline std::string describe(const grid& mesh) {
  std::string result;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis) {
    result += text(axis == 0 ? "" : ", ", mesh.names[axis], '=', mesh.sizes[axis]);
  }
  return result;
}

}  // namespace gshard::detail
