#pragma once

#include <cstdint>

#include "gshard/backend/fold.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

template <class Op, class T>
void fold(executor& space, around_dim sizes, const T* in, accumulator_t<T>* out) {
  fold_source<Op>(space, sizes, sizes.inner == 1, rows_around(sizes, in), out);
}

template <class T>
void sum_squares(executor& space, index_t count, const T* in, double* out) {
  fold_source<add_op>(space, {1, count, 1}, true, squared_rows<double_rows<stored_rows<T>>>{{{in, count}}}, out);
}

GSHARD_DETAIL_INLINE scratch sum_dims(executor& space, const char* operation, const view& in, std::uint32_t summed) {
  const auto is_summed = [&](int d) { return ((summed >> d) & 1U) != 0; };
  int last = in.shape.size();
  while (last > 0 && !is_summed(last - 1)) --last;
  int first = last;
  dims shape = in.shape;
  while (first > 0 && is_summed(first - 1)) shape.erase(--first);

  scratch totals(space, operation, accumulator_of(in.type), shape);
  const around_dim sizes = around_dim::of(in.shape, first, last);
  with_number(in.type, [&]<class T>(T /*type*/) {
    fold<add_op>(space, sizes, as<const T>(in.data), as<accumulator_t<T>>(totals.data.data));
  });
  const std::uint32_t rest = summed & ((1U << first) - 1);
  if (rest != 0) totals = sum_dims(space, operation, totals.data, rest);
  return totals;
}

}  // namespace gshard::detail
