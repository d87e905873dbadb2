#pragma once

#include "gshard/backend/map.hpp"

namespace gshard::detail {

/// Of two runs of neighbouring elements.
template <class T>
GSHARD_FUNCTION accumulator_t<T> dot_product(const T* a, const T* b, index_t length) {
  using A = accumulator_t<T>;
  pack<A> totals{};
  index_t at = 0;
  for (; at + pack_length <= length; at += pack_length) {
    totals = apply_to_packs([](A sum, A x, A y) { return sum + x * y; }, totals, load(a + at, pack_length),
                            load(b + at, pack_length));
  }
  A total = 0;
  for (const A lane : totals) total += lane;
  for (; at < length; ++at) total += static_cast<A>(a[at]) * static_cast<A>(b[at]);
  return total;
}

/// Folds each chunk of the middle dimension, from [outer, length, inner] to [outer, chunks, inner].
template <class Op, class T>
struct fold_kernel {
  using A = accumulator_t<T>;

  around_dim sizes;
  index_t chunk;
  index_t chunks;
  row_runs columns;  // of the result, a pack at a time
  const T* in;
  A* out;

  [[nodiscard]] GSHARD_FUNCTION static A fold_contiguous(const T* values, index_t length) {
    A total = Op::template neutral<A>;
    index_t at = 0;
    if (length >= 2 * pack_length) {
      pack<A> totals = uniform_pack(total);
      for (; at + pack_length <= length; at += pack_length) {
        totals = apply_to_packs(Op{}, totals, load(values + at, pack_length));
      }
      for (const A lane : totals) total = Op{}(total, lane);
    }
    for (; at < length; ++at) total = Op{}(total, static_cast<A>(values[at]));
    return total;
  }

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, column, count] = columns.at(item);
    const index_t start = row % chunks * chunk;
    const index_t length = std::min(chunk, sizes.length - start);
    const T* values = in + (row / chunks * sizes.length + start) * sizes.inner + column;
    if (sizes.inner == 1) {
      out[row] = fold_contiguous(values, length);
      return;
    }
    pack<A> totals = uniform_pack<A>(Op::template neutral<A>);
    for (index_t i = 0; i < length; ++i) totals = apply_to_packs(Op{}, totals, load(values + i * sizes.inner, count));
    store(totals, out + row * sizes.inner + column, count);
  }
};

/// Folds the middle dimension of dense [outer, length, inner] into [outer, inner] accumulators. It goes in chunks of a
/// fixed length, which keeps rounding error small and makes the result independent of the number of workers.
template <class Op, class T>
void fold(executor& space, around_dim sizes, const T* in, accumulator_t<T>* out) {
  using A = accumulator_t<T>;
  constexpr index_t steps_per_lane = 128;
  const index_t chunk = sizes.inner == 1 ? steps_per_lane * pack_length : steps_per_lane;
  const index_t chunks = std::max<index_t>(ceil_div(sizes.length, chunk), 1);
  scratch totals;
  if (chunks > 1) totals = scratch(space, "sum", dtype_of<A>, {sizes.outer, chunks, sizes.inner});
  const row_runs columns(sizes.outer * chunks, sizes.inner, pack_length);
  space.for_each(columns.size(), columns.cost() * std::min(chunk, sizes.length),
                 fold_kernel<Op, T>{sizes, chunk, chunks, columns, in, chunks > 1 ? as<A>(totals.data.data) : out});
  if (chunks > 1) fold<Op, A>(space, {sizes.outer, chunks, sizes.inner}, as<A>(totals.data.data), out);
}

/// Sums the dimensions whose bits are set in `summed` out of a dense view. The result holds accumulators.
template <class T>
scratch sum_dims(executor& space, const char* operation, const view& in, std::uint32_t summed) {
  using A = accumulator_t<T>;
  const auto is_summed = [&](int d) { return ((summed >> d) & 1U) != 0; };
  int last = in.shape.size();
  while (last > 0 && !is_summed(last - 1)) --last;
  int first = last;
  dims shape = in.shape;
  while (first > 0 && is_summed(first - 1)) shape.erase(--first);

  scratch totals(space, operation, dtype_of<A>, shape);
  fold<add_op>(space, around_dim::of(in.shape, first, last), as<T>(in.data), as<A>(totals.data.data));
  const std::uint32_t rest = summed & ((1U << first) - 1);
  if (rest != 0) totals = sum_dims<A>(space, operation, totals.data, rest);
  return totals;
}
GSHARD_COMPILED_NUMBERS(sum_dims)

}  // namespace gshard::detail
