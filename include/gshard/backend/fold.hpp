#pragma once

// Folds go in pieces of a fixed length, which keeps rounding error small and makes the result independent of the number
// of workers.

#include "gshard/backend/rows.hpp"
#include "gshard/backend/teams.hpp"

namespace gshard::detail {

inline constexpr index_t steps_per_total = 128;

/// The most of a row that one team takes.
inline constexpr index_t longest_team_row = 32768;

/// Folds some columns of a row. Every member gets the result.
template <class Op, class A, class Source>
GSHARD_FUNCTION A fold_row(const row_team& team, const Source& source, index_t row, index_t start, index_t stop) {
  A total = Op::template neutral<A>;
  index_t at = start + team.first();
  while (at + pack_length <= stop) {
    const index_t end = std::min(stop, at + steps_per_total * team.step());
    pack<A> totals = source(row, at, pack_length);
    for (at += team.step(); at + pack_length <= end; at += team.step())
      totals = apply_to_packs(Op{}, totals, source(row, at, pack_length));
    total = Op{}(total, fold_lanes(Op{}, totals));
  }
  if (!on_gpu && at < stop) {
    const pack<A> tail = source(row, at, stop - at);
    for (index_t i = 0; i < stop - at; ++i) total = Op{}(total, tail[static_cast<std::size_t>(i)]);
  }
  return team.combined(Op{}, total);
}

/// From [rows, length] to [rows, chunks].
template <class Op, class Source, class A>
struct fold_rows_kernel {
  index_t length;
  index_t chunks;
  Source source;
  A* out;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    const index_t row = chunks == 1 ? item : item / chunks;
    const index_t start = (item - row * chunks) * longest_team_row;
    const A total = fold_row<Op, A>(team, source, row, start, std::min(start + longest_team_row, length));
    if (team.leads()) out[item] = total;
  }
};

/// From [outer, length, inner] to [outer, chunks, inner].
template <class Op, class Source, class A>
struct fold_columns_kernel {
  around_dim sizes;
  index_t chunks;
  row_runs columns;  // of the result, a pack at a time
  Source source;
  A* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = columns.at(item);
    const index_t outer = chunks == 1 ? row : row / chunks;
    const index_t start = (row - outer * chunks) * steps_per_total;
    const index_t stop = std::min(start + steps_per_total, sizes.length);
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

/// Calls launch(the number of chunks, room for their totals), and folds those totals into `out`.
template <class Op, class A>
void fold_in_chunks(executor& space, around_dim sizes, index_t chunk, A* out, function_ref<void(index_t, A*)> launch) {
  const index_t chunks = ceil_div(sizes.length, chunk);
  if (chunks <= 1) return launch(1, out);
  const scratch totals(space, "sum", dtype_of<A>, {sizes.outer, chunks, sizes.inner});
  launch(chunks, as<A>(totals.data.data));
  fold<Op, A>(space, {sizes.outer, chunks, sizes.inner}, as<A>(totals.data.data), out);
}

/// Folds each row of a source [rows, length].
template <class Op, class Source, class A>
void fold_rows(executor& space, index_t rows, index_t length, const Source& source, A* out) {
  fold_in_chunks<Op, A>(space, {rows, length, 1}, longest_team_row, out, [&](index_t chunks, A* totals) {
    for_teams(space, rows * chunks, std::min(length, longest_team_row),
              fold_rows_kernel<Op, Source, A>{length, chunks, source, totals});
  });
}

/// Folds a source [outer · length, inner] into [outer, inner].
template <class Op, class Source, class A>
void fold_columns(executor& space, around_dim sizes, const Source& source, A* out) {
  fold_in_chunks<Op, A>(space, sizes, steps_per_total, out, [&](index_t chunks, A* totals) {
    const row_runs columns(sizes.outer * chunks, sizes.inner, pack_length);
    space.for_each(columns.size(), columns.cost() * std::min(steps_per_total, sizes.length),
                   fold_columns_kernel<Op, Source, A>{sizes, chunks, columns, source, totals});
  });
}

/// Folds the middle dimension of [outer, length, inner]. The source has the rows that `rows_around` gives.
template <class Op, class Source, class A>
void fold_source(executor& space, around_dim sizes, const Source& source, A* out) {
  if (sizes.inner == 1) return fold_rows<Op>(space, sizes.outer, sizes.length, source, out);
  fold_columns<Op>(space, sizes, source, out);
}

template <class T>
void sum_squares(executor& space, index_t count, const T* in, double* out);

/// Folds the dimensions whose bits are set in `folded` out of a dense view of numbers. The result holds accumulators.
template <class Op>
scratch fold_dims(executor& space, const char* operation, const view& in, std::uint32_t folded);

}  // namespace gshard::detail
