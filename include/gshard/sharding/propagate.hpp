#pragma once

// The one rule by which einsums, element-wise operations and those with a signature find their result's layout.

#include <array>
#include <cstdint>
#include <span>

#include "gshard/sharding/equation.hpp"
#include "gshard/sharding/layout.hpp"

namespace gshard::detail {

enum class conflict : std::uint8_t { none, splits_differ, axis_on_two_labels, partial_not_alone };

/// How the work of one operation is divided: a split per label, and the axes over which the operands stay partial.
struct placement {
  by_label<axis_list> splits;
  axis_set partial = 0;
  conflict clash = conflict::none;

  [[nodiscard]] constexpr axis_set split_axes() const {
    axis_set axes = 0;
    for (const axis_list split : splits.values) axes |= split.set();
    return axes;
  }

  /// The layout of a result with these labels. Summing a split label away leaves a partial.
  [[nodiscard]] constexpr layout result(const labels& output) const {
    layout placed;
    for (const char label : output) placed.splits.push_back(splits[label]);
    placed.partial = partial | (split_axes() & ~placed.split_axes());
    return placed;
  }
};

constexpr placement conflicting(conflict clash) { return {.splits = {}, .partial = 0, .clash = clash}; }

/// Places a product of the operands so that none of them moves, or reports why that cannot be done.
constexpr placement propagate(std::span<const labels> terms, std::span<const layout> operands) {
  placement where;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (int d = 0; d < terms[i].size(); ++d) {
      axis_list& split = where.splits[terms[i][d]];
      if (operands[i][d].starts_with(split)) split = operands[i][d];
      if (!split.starts_with(operands[i][d])) return conflicting(conflict::splits_differ);
    }
  }
  axis_set taken = 0;
  for (const axis_list split : where.splits.values) {
    if ((taken & split.set()) != 0) return conflicting(conflict::axis_on_two_labels);
    taken |= split.set();
  }
  for (const layout& operand : operands) {
    if ((operand.partial & (taken | where.partial)) != 0) return conflicting(conflict::partial_not_alone);
    where.partial |= operand.partial;
  }
  return where;
}

/// Labels for the last `count` of `ndim` dimensions.
constexpr labels trailing_labels(int count, int ndim) {
  labels names;
  for (int d = ndim - count; d < ndim; ++d) names.push_back(static_cast<char>('a' + d));
  return names;
}

/// A label for each of so many dimensions.
constexpr labels dim_labels(int ndim) { return trailing_labels(ndim, ndim); }

struct inferred_layout {
  layout result;
  conflict clash = conflict::none;
};

/// Lines dimensions up from the last, as NumPy does.
template <std::size_t N>
constexpr inferred_layout propagate_elementwise(const std::array<layout, N>& operands) {
  int ndim = 0;
  for (const layout& operand : operands) ndim = std::max(ndim, operand.ndim());
  std::array<labels, N> terms{};
  for (std::size_t i = 0; i < N; ++i) terms[i] = trailing_labels(operands[i].ndim(), ndim);
  const placement where = propagate(terms, operands);
  return {where.result(dim_labels(ndim)), where.clash};
}

/// Dimensions with no order: bit d stands for dimension d.
using dim_set = std::uint32_t;

}  // namespace gshard::detail
