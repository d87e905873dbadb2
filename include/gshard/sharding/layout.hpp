#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

inline constexpr int max_axes = 15;

/// Mesh axes with no order: bit i stands for the mesh's i-th axis.
using axis_set = std::uint32_t;

constexpr axis_set only(int axis) { return axis_set{1} << axis; }
constexpr bool has(axis_set axes, int axis) { return (axes & only(axis)) != 0; }

/// The mesh axes that split one dimension, major first. Each takes four bits, so a split is one integer.
struct axis_list {
  std::uint64_t code = 0;

  [[nodiscard]] constexpr int size() const { return (static_cast<int>(std::bit_width(code)) + 3) / 4; }
  [[nodiscard]] constexpr bool empty() const { return code == 0; }
  constexpr int operator[](int i) const { return static_cast<int>((code >> (4 * i)) & 15U) - 1; }
  [[nodiscard]] constexpr int back() const { return (*this)[size() - 1]; }
  constexpr void push_back(int axis) { code |= static_cast<std::uint64_t>(axis + 1) << (4 * size()); }

  [[nodiscard]] constexpr axis_list first(int count) const { return {code & ((std::uint64_t{1} << (4 * count)) - 1)}; }
  [[nodiscard]] constexpr axis_list after(int count) const { return {code >> (4 * count)}; }
  [[nodiscard]] constexpr bool starts_with(axis_list prefix) const { return first(prefix.size()) == prefix; }

  [[nodiscard]] constexpr axis_list shared_prefix(axis_list other) const {
    int count = 0;
    while (count < size() && (*this)[count] == other[count]) ++count;
    return first(count);
  }

  [[nodiscard]] constexpr axis_set set() const {
    axis_set axes = 0;
    for (int i = 0; i < size(); ++i) axes |= only((*this)[i]);
    return axes;
  }

  [[nodiscard]] constexpr axis_list without(axis_set axes) const {
    axis_list kept;
    for (int i = 0; i < size(); ++i) {
      if (!has(axes, (*this)[i])) kept.push_back((*this)[i]);
    }
    return kept;
  }

  friend constexpr bool operator==(axis_list, axis_list) = default;
};

/// A spec as a plain value.
struct layout {
  fixed_vector<axis_list, max_dims> splits;
  axis_set partial = 0;

  static constexpr layout replicated(int ndim) { return {fixed_vector<axis_list, max_dims>::filled(ndim, {}), 0}; }

  [[nodiscard]] constexpr int ndim() const { return splits.size(); }
  constexpr axis_list& operator[](int dim) { return splits[dim]; }
  constexpr axis_list operator[](int dim) const { return splits[dim]; }

  [[nodiscard]] constexpr axis_set split_axes() const {
    axis_set axes = 0;
    for (const axis_list split : splits) axes |= split.set();
    return axes;
  }
  [[nodiscard]] constexpr axis_set used_axes() const { return split_axes() | partial; }

  /// The dimension that `axis` splits, or -1.
  [[nodiscard]] constexpr int dim_of(int axis) const {
    for (int d = 0; d < ndim(); ++d) {
      if (has(splits[d].set(), axis)) return d;
    }
    return -1;
  }

  [[nodiscard]] constexpr layout without(axis_set axes) const {
    layout result{splits, partial & ~axes};
    for (axis_list& split : result.splits) split = split.without(axes);
    return result;
  }
  [[nodiscard]] constexpr layout summed() const { return {splits, 0}; }
  [[nodiscard]] constexpr layout without_dim(int dim) const {
    layout result = *this;
    if (dim < ndim()) result.splits.erase(dim);
    return result;
  }
  [[nodiscard]] constexpr layout with_whole_dim(int dim) const {
    layout result = *this;
    result[dim] = {};
    return result;
  }
  [[nodiscard]] constexpr layout with_last_dim(axis_list split) const {
    layout result = *this;
    result.splits.push_back(split);
    return result;
  }
  /// With `axis` taken from wherever it is and made the minor split of `dim`.
  [[nodiscard]] constexpr layout with_minor_split(int dim, int axis) const {
    layout result = without(only(axis));
    result[dim].push_back(axis);
    return result;
  }

  /// True when every shard in this layout lies inside the same rank's shard in `coarse`.
  [[nodiscard]] constexpr bool refines(const layout& coarse) const {
    for (int d = 0; d < ndim(); ++d) {
      if (!splits[d].starts_with(coarse[d])) return false;
    }
    return true;
  }

  friend constexpr bool operator==(const layout&, const layout&) = default;
};

using axis_names = std::span<const std::string_view>;

std::string describe_axes(axis_set axes, axis_names names);

/// The layout as it is written in C++.
std::string describe(const layout& placed, axis_names names);

}  // namespace gshard::detail
