#pragma once

#include <cstddef>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/cumsum.hpp"

namespace gshard::detail {

/// The lines of a shard, and the totals of the shards before it.
template <class T>
struct cumsum_lines {
  using A = long_sum_t<T>;

  around_dim sizes;
  const accumulator_t<T>* shard_totals;  // [outer, shards, inner]
  index_t shards;
  interval earlier_shards;
  bool reversed;
  const T* in;
  T* out;

  [[nodiscard]] GSHARD_FUNCTION A start_of(index_t row, index_t column) const {
    A total = 0;
    for (index_t shard = earlier_shards.offset; shard < earlier_shards.offset + earlier_shards.size; ++shard)
      total = add_op{}(total, convert<A>(shard_totals[(row * shards + shard) * sizes.inner + column]));
    return total;
  }

  [[nodiscard]] GSHARD_FUNCTION index_t offset_of(index_t row, index_t i) const {
    return (row * sizes.length + (reversed ? sizes.length - 1 - i : i)) * sizes.inner;
  }
};

/// Along the last dimension.
template <class T>
struct cumsum_rows_kernel {
  using A = long_sum_t<T>;

  cumsum_lines<T> lines;

  GSHARD_FUNCTION void operator()(index_t row, const row_team& team) const {
    running_sums(
        team, lines.sizes.length, lines.start_of(row, 0),
        [&](index_t i) { return convert<A>(lines.in[lines.offset_of(row, i)]); },
        [&](index_t i, A before, A own) { lines.out[lines.offset_of(row, i)] = convert<T>(add_op{}(before, own)); });
  }
};

/// Along any other, where neighbouring work items already read neighbouring elements.
template <class T>
struct cumsum_columns_kernel {
  using A = long_sum_t<T>;

  cumsum_lines<T> lines;
  row_runs columns;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = columns.at(item);
    pack<A> totals{};
    for (index_t j = 0; j < count; ++j) totals[static_cast<std::size_t>(j)] = lines.start_of(row, column + j);
    for (index_t i = 0; i < lines.sizes.length; ++i) {
      const index_t at = lines.offset_of(row, i) + column;
      for (index_t j = 0; j < count; ++j) {
        A& total = totals[static_cast<std::size_t>(j)];
        total = add_op{}(total, convert<A>(lines.in[at + j]));
        lines.out[at + j] = convert<T>(total);
      }
    }
  }
};

template <class T>
array cumulative_sum(const array& x, int dim, bool reversed) {
  using A = accumulator_t<T>;
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  const grid& mesh = x.ranks->mesh();
  array totals;
  if (x.ranks->spans_ranks(x.placed[dim].set())) {
    totals = uninitialized_like("cumsum", x, dtype_of<A>, x.placed, per_shard_shape(x, dim, 1));
    fold<add_op>(x.space(), sizes, x.values<const T>(), totals.values<A>());
    totals = gathered_along("cumsum", std::move(totals), dim);
  }
  array result = uninitialized_like("cumsum", x, x.type);
  const index_t shards = mesh.size(x.placed[dim].set());
  const index_t own = mesh.shard_index(x.ranks->rank(), x.placed[dim]);
  const interval earlier = reversed ? interval{own + 1, shards - own - 1} : interval{0, own};
  const cumsum_lines<T> lines{sizes, totals.values<A>(), shards, earlier, reversed, x.values<T>(), result.values<T>()};
  if (sizes.inner == 1) {
    for_teams(x.space(), sizes.outer, sizes.length, cumsum_rows_kernel<T>{lines});
  } else {
    const row_runs columns(sizes.outer, sizes.inner, pack_length);
    x.space().for_each(columns.size(), columns.cost() * sizes.length, cumsum_columns_kernel<T>{lines, columns});
  }
  return result;
}

template <class T>
variable cumsum_variable(const variable& x, int dim) {
  const operation_span span(x, "cumsum");
  return recorded(cumulative_sum<T>(x, dim, false), {source_of(x)},
                  [dim](pullback& back) { back.give(0, cumulative_sum<T>(back.take(), dim, true)); });
}

}  // namespace gshard::detail
