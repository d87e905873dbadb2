#pragma once

#include <algorithm>

#include "gshard/backend/rows.hpp"
#include "gshard/nn/impl/sequence_shards.hpp"
#include "gshard/nn/stray_rows.hpp"

namespace gshard::detail {

/// Marks rows of a shard [B, T, ...]. `Ignored` says of (b, t) whether that row must not count.
template <class T, class Ignored>
struct stray_row_kernel {
  using A = accumulator_t<T>;

  Ignored ignored;
  index_t length;
  stored_rows<T> x;
  bool* stray;

  GSHARD_FUNCTION void operator()(index_t row) const {
    stray[row] = false;
    if (!ignored(row / length, row % length)) return;
    pack<A> squares{};
    for (index_t at = 0; at < x.width; at += pack_length)
      squares = apply_to_packs([](A sum, A v) { return sum + v * v; }, squares, x(row, at, pack_count(x.width - at)));
    stray[row] = !(fold_lanes(add_op{}, squares) < static_cast<A>(1e30));
  }
};

template <class T>
struct cleared_rows {
  stored_rows<T> x;
  const bool* stray;

  GSHARD_FUNCTION pack<accumulator_t<T>> operator()(index_t row, index_t column, index_t count) const {
    return stray[row] ? pack<accumulator_t<T>>{} : x(row, column, count);
  }
};

/// On the CPU, where looking costs no wait, an array with no such row is returned as it is.
template <class T, class Ignored>
array without_stray_rows(const char* operation, const array& x, const Ignored& ignored) {
  executor& space = x.space();
  const index_t count = product(x.local.shape, 0, 2);
  const stored_rows<T> rows{x.values<T>(), product(x.local.shape, 2)};
  const scratch marks(space, operation, dtype::boolean, {count});
  bool* const stray = as<bool>(marks.data.data);
  space.for_each(count, rows.width / 4, stray_row_kernel<T, Ignored>{ignored, x.local.shape[1], rows, stray});
  if (host_reads_tensors && (space.is_dry() || std::find(stray, stray + count, true) == stray + count)) return x;
  array result = blank_like(operation, x, x.type);
  write_rows(space, count, rows.width, cleared_rows<T>{rows, stray}, result.values<T>());
  return result;
}

}  // namespace gshard::detail
