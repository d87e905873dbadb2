#pragma once

#include "gshard/backend/rows.hpp"

namespace gshard::detail {

/// Folds each chunk of the middle dimension, from [outer, length, inner] to [outer, chunks, inner].
template <class Op, class Source, class A>
struct fold_kernel {
  around_dim sizes;
  bool along_rows;
  index_t chunk;
  index_t chunks;
  row_runs columns;  // of the result, a pack at a time
  Source source;
  A* out;

  [[nodiscard]] GSHARD_FUNCTION A fold_along_row(index_t row, index_t at, index_t stop) const {
    A total = Op::template neutral<A>;
    if (stop - at >= pack_length) {
      pack<A> totals = source(row, at, pack_length);
      for (at += pack_length; at + pack_length <= stop; at += pack_length)
        totals = apply_to_packs(Op{}, totals, source(row, at, pack_length));
      total = fold_lanes(Op{}, totals);
    }
    if (at == stop) return total;
    const pack<A> tail = source(row, at, stop - at);
    for (index_t i = 0; i < stop - at; ++i) total = Op{}(total, tail[static_cast<std::size_t>(i)]);
    return total;
  }

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = columns.at(item);
    const index_t outer = chunks == 1 ? row : row / chunks;
    const index_t start = (row - outer * chunks) * chunk;
    const index_t stop = std::min(start + chunk, sizes.length);
    if (along_rows) {
      out[row] = fold_along_row(outer, start, stop);
      return;
    }
    pack<A> totals = uniform_pack<A>(Op::template neutral<A>);
    for (index_t i = start; i < stop; ++i) {
      totals = apply_to_packs(Op{}, totals, source(outer * sizes.length + i, column, count));
    }
    store(totals, out + row * sizes.inner + column, count);
  }
};

/// Dense [outer, length, inner] as the matrix that a fold reads.
template <class T>
stored_rows<T> rows_around(around_dim sizes, const T* data) {
  return {data, sizes.inner == 1 ? sizes.length : sizes.inner};
}

/// `fold_source` of dense memory. It is compiled for `add_op` and `maximum_op`.
template <class Op, class T>
void fold(executor& space, around_dim sizes, const T* in, accumulator_t<T>* out);

/// Folds the middle dimension of [outer, length, inner] into [outer, inner]. It goes in chunks of a fixed length, which
/// keeps rounding error small and makes the result independent of the number of workers. The source's rows are `length`
/// wide if the fold is `along_rows`, and else `inner` wide.
template <class Op, class Source, class A>
void fold_source(executor& space, around_dim sizes, bool along_rows, const Source& source, A* out) {
  constexpr index_t steps_per_lane = 128;
  const index_t chunk = along_rows ? steps_per_lane * pack_length : steps_per_lane;
  const index_t chunks = std::max<index_t>(ceil_div(sizes.length, chunk), 1);
  const around_dim rest{sizes.outer, chunks, sizes.inner};
  scratch totals;
  if (chunks > 1) totals = scratch(space, "sum", dtype_of<A>, {sizes.outer, chunks, sizes.inner});
  A* const first = chunks > 1 ? as<A>(totals.data.data) : out;
  const row_runs columns(sizes.outer * chunks, sizes.inner, pack_length);
  space.for_each(columns.size(), columns.cost() * std::min(chunk, sizes.length),
                 fold_kernel<Op, Source, A>{sizes, along_rows, chunk, chunks, columns, source, first});
  if (chunks > 1) fold<Op, A>(space, rest, first, out);
}

template <class T>
void sum_squares(executor& space, index_t count, const T* in, double* out);

/// Folds the dimensions whose bits are set in `folded` out of a dense view of numbers. The result holds accumulators.
template <class Op>
scratch fold_dims(executor& space, const char* operation, const view& in, std::uint32_t folded);

}  // namespace gshard::detail
