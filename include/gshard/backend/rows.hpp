#pragma once

// A row source computes a matrix on demand: source(row, column, count) is the pack that starts there. Folding or
// writing one fuses a chain of element-wise steps into a single pass.

#include "gshard/backend/loops.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/backend/packs.hpp"

namespace gshard::detail {

/// A dense matrix as a row source.
template <class T>
struct stored_rows {
  const T* data;
  index_t width;

  GSHARD_FUNCTION pack<accumulator_t<T>> operator()(index_t row, index_t column, index_t count) const {
    return load(data + row * width + column, count);
  }
};

/// As doubles, whose sums and squares neither overflow nor vanish for any floats.
template <class Source>
struct double_rows {
  Source source;

  GSHARD_FUNCTION pack<double> operator()(index_t row, index_t column, index_t count) const {
    return pack_of<double>(source(row, column, count));
  }
};

template <class Source>
struct squared_rows {
  Source source;

  GSHARD_FUNCTION auto operator()(index_t row, index_t column, index_t count) const {
    const auto values = source(row, column, count);
    return apply_to_packs(multiply_op{}, values, values);
  }
};

template <class Left, class Right>
struct multiplied_rows {
  Left left;
  Right right;

  GSHARD_FUNCTION auto operator()(index_t row, index_t column, index_t count) const {
    return apply_to_packs(multiply_op{}, left(row, column, count), right(row, column, count));
  }
};

/// Writes the packs of a row that start at `at`, and `step` apart from there.
template <class Source, class T>
GSHARD_FUNCTION void write_run(const Source& source, index_t row, index_t at, index_t stop, index_t step, T* out) {
  for (; at + pack_length <= stop; at += step) store(source(row, at, pack_length), out + at, pack_length);
  if (!on_gpu && at < stop) store(source(row, at, stop - at), out + at, stop - at);
}

template <class Source, class T>
struct write_rows_kernel {
  row_runs runs;
  index_t width;
  Source source;
  T* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, start, length] = runs.at(item);
    write_run(source, row, start, start + length, pack_length, out + row * width);
  }
};

/// `out` may be a matrix that the source reads at the same position.
template <class Source, class T>
void write_rows(executor& space, index_t rows, index_t width, const Source& source, T* out) {
  const row_runs runs(rows, width);
  space.for_each(runs.size(), runs.cost(), write_rows_kernel<Source, T>{runs, width, source, out});
}

}  // namespace gshard::detail
