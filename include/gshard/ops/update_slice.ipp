#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <utility>

#include "gshard/backend/loops.hpp"
#include "gshard/base/impl/with_type.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/ops/impl/index_check.hpp"
#include "gshard/ops/update_slice.hpp"

namespace gshard::detail {

/// Moves rows between an update [outer, length, inner] and its windows in a target [outer, held, inner].
template <class Word>
struct window_kernel {
  row_runs runs;  // of the update
  around_dim sizes;
  interval held;  // of the target
  index_t rows_per_start;
  const index_t* starts;
  bool reads_target;
  Word* target;
  Word* update;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = runs.at(item);
    const index_t step = row % sizes.length;
    const index_t start = starts[row / rows_per_start];
    if (start < held.offset - step || start >= held.offset + held.size - step) return;
    Word* in_target = target + (row / sizes.length * held.size + start + step - held.offset) * sizes.inner + column;
    Word* in_update = update + row * sizes.inner + column;
    memcpy(reads_target ? in_update : in_target, reads_target ? in_target : in_update,
           static_cast<std::size_t>(count) * sizeof(Word));
  }
};

/// Checks the shapes, and slices the starts to match the target.
inline update_place checked_place(const array& target, const array& update, update_place at) {
  constexpr const char* operation = "update_slice";
  check_alike_but_along(operation, target, update, at.dim);
  if (at.start < 0 || at.start > target.shape[at.dim] - update.shape[at.dim]) {
    fail(error_kind::shape, operation, ": ", update.shape, " at ", at.start, " does not fit in dimension ", at.dim,
         " of ", target.shape);
  }
  if (!at.starts.ranks) return at;
  check_same_mesh(operation, target, at.starts);
  layout leading;
  for (int d = 0; d < at.starts.shape.size(); ++d) {
    if (at.starts.shape[d] != target.shape[d]) {
      fail(error_kind::shape, operation, ": the positions are ", at.starts.shape, ", but the tensor is ", target.shape);
    }
    leading.splits.push_back(target.placed[d]);
  }
  check_index_range(operation, at.starts, 0, target.shape[at.dim], update.shape[at.dim]);
  at.starts = reshard(operation, std::move(at.starts), leading);
  return at;
}

GSHARD_DETAIL_INLINE variable update_variable(variable& target, const variable& update, const update_place& place) {
  static constexpr const char* operation = "update_slice";
  const operation_span span(target, operation);
  const update_place at = checked_place(target, update, place);
  const std::array sources{source_of(target), source_of(update)};
  const array patch = reshard(operation, update, at.update_layout(target.placed));
  array result = writable(operation, std::move(target));
  at.move(result, patch, false);
  return recorded(std::move(result), sources, [at, shape = update.shape](pullback& back) {
    array dy = back.take();
    layout placed = at.update_layout(dy.placed);
    placed.partial = dy.placed.split_axes() & ~placed.split_axes();
    const auto zeros = [&] { return zero_filled(operation, dy.ranks, dy.type, placed, shape); };
    if (back.wants(1)) {
      const array gradient = zeros();
      at.move(dy, gradient, true);
      back.give(1, gradient);
    }
    if (!back.wants(0)) return;
    dy = writable(operation, std::move(dy));
    at.move(dy, zeros(), false);
    back.give(0, std::move(dy));
  });
}

GSHARD_DETAIL_INLINE layout update_place::update_layout(const layout& target) const {
  return starts.ranks ? target.with_whole_dim(dim) : target;
}

GSHARD_DETAIL_INLINE void update_place::move(const array& target, const array& update, bool reads_target) const {
  constexpr const char* operation = "update_slice";
  if (!starts.ranks) {
    return reads_target ? copy_shifted(operation, update, target, dim, -start)
                        : copy_shifted(operation, target, update, dim, start);
  }
  const around_dim sizes = around_dim::of(update.local.shape, dim);
  const row_runs runs(sizes.outer * sizes.length, sizes.inner);
  with_word(target.type, [&]<class Word>(Word /*type*/) {
    target.space().for_each(
        runs.size(), runs.cost(),
        window_kernel<Word>{runs, sizes, target.local[dim], product(update.local.shape, starts.shape.size(), dim + 1),
                            starts.values<index_t>(), reads_target, target.values<Word>(), update.values<Word>()});
  });
}

}  // namespace gshard::detail
