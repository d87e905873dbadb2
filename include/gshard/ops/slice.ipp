#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/slice.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void copy_shifted(const char* operation, const array& to, array from, int dim, index_t shift) {
  const auto shifted_box = [&](int rank) {
    box part = from.box_of(rank);
    part.offset[dim] += shift;
    return part;
  };
  from.local = shifted_box(to.ranks->rank());
  const axis_set axes = to.placed[dim].set();
  if (!to.ranks->spans_ranks(axes)) {
    const box part = overlap(to.local, from.local);
    return copy(to.space(), to.data(part), from.data(part));
  }
  call c = call_for(collective::exchange, operation, axes, from, to.placed);
  c.arguments = (hasher(c.arguments) << dim << shift << to.shape[dim]).value();
  const group& members = to.ranks->group_along(axes);
  to.ranks->all_to_all(collective::exchange, c, overlaps(from, members, to), overlaps(to, members, shifted_box));
}

GSHARD_DETAIL_INLINE array sliced(const char* operation, const array& x, int dim, interval range) {
  array result = uninitialized_like(operation, x, x.type, x.placed, with_size(x.shape, dim, range.size));
  copy_shifted(operation, result, x, dim, -range.offset);
  return result;
}

/// Like `copy_shifted`, but it adds to accumulators.
inline void add_shifted(const array& total, const array& from, int dim, index_t shift) {
  array arrived = outline("slice", total.ranks, from.type, total.placed, total.shape);
  arrived.local.set(dim, overlap(total.local[dim], {shift, from.shape[dim]}));
  if (total.ranks->spans_ranks(total.placed[dim].set())) {
    allocate("slice", arrived);
    copy_shifted("slice", arrived, from, dim, shift);
  } else {
    arrived.storage = from.storage;
  }
  add_views(total.space(), total.data(arrived.local), total.data(arrived.local), arrived.data());
}

GSHARD_DETAIL_INLINE void check_alike_but_along(const char* operation, const array& a, const array& b, int dim) {
  check_same_mesh(operation, a, b);
  if (with_size(a.shape, dim, 0) == with_size(b.shape, dim, 0)) return;
  fail(error_kind::shape, operation, ": ", a.shape, " and ", b.shape, " differ outside dimension ", dim);
}

GSHARD_DETAIL_INLINE variable slice_variable(const variable& x, int dim, index_t start, index_t stop) {
  const operation_span span(x, "slice");
  if (start < 0 || start > stop || stop > x.shape[dim]) {
    fail(error_kind::shape, "slice: ", start, " to ", stop, " is not a range of dimension ", dim, " of ", x.shape);
  }
  return recorded(sliced("slice", x, dim, {start, stop - start}), {source_of(x)}, [=, shape = x.shape](pullback& back) {
    const array dy = back.take();
    back.give_patch(0, outline("slice", dy.ranks, accumulator_of(dy.type), dy.placed, shape),
                    [=](const array& total) { add_shifted(total, dy, dim, start); });
  });
}

GSHARD_DETAIL_INLINE variable concat_variables(const char* operation, std::span<const variable> parts, int dim,
                                               const layout& placed) {
  const operation_span span(parts.front(), operation);
  std::vector<interval> ranges;
  std::vector<value_id> sources;
  index_t length = 0;
  ragged_rows rows;
  for (const variable& part : parts) {
    match_rows(operation, rows, part);
    check_alike_but_along(operation, parts.front(), part, dim);
    ranges.push_back({std::exchange(length, length + part.shape[dim]), part.shape[dim]});
    sources.push_back(source_of(part));
  }
  array result = uninitialized_like(operation, parts.front(), parts.front().type, placed,
                                    with_size(parts.front().shape, dim, length));
  for (std::size_t i = 0; i < parts.size(); ++i) {
    copy_shifted(operation, result, reshard(operation, parts[i], placed), dim, ranges[i].offset);
  }
  return recorded(std::move(result), sources, [operation, dim, ranges](pullback& back) {
    const array dy = back.take();
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (back.wants(i)) back.give(i, sliced(operation, dy, dim, ranges[i]));
    }
  });
}

}  // namespace gshard::detail
