#pragma once

#include <cstdint>

#include "gshard/backend/fold.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

template <class Op, class T>
void fold(executor& space, around_dim sizes, const T* in, accumulator_t<T>* out) {
  fold_source<Op>(space, sizes, rows_around(sizes, in), out);
}

template <class T>
void sum_squares(executor& space, index_t count, const T* in, double* out) {
  fold_rows<add_op>(space, 1, count, squared_rows<double_rows<stored_rows<T>>>{{{in, count}}}, out);
}

template <class Op>
scratch fold_dims(executor& space, const char* operation, const view& in, std::uint32_t folded) {
  const auto is_folded = [&](int d) { return ((folded >> d) & 1U) != 0; };
  int last = in.shape.size();
  while (last > 0 && !is_folded(last - 1)) --last;
  int first = last;
  dims shape = in.shape;
  while (first > 0 && is_folded(first - 1)) shape.erase(--first);

  scratch totals(space, operation, accumulator_of(in.type), shape);
  const around_dim sizes = around_dim::of(in.shape, first, last);
  with_number(in.type, [&]<class T>(T /*type*/) {
    fold<Op>(space, sizes, as<const T>(in.data), as<accumulator_t<T>>(totals.data.data));
  });
  const std::uint32_t rest = folded & ((1U << first) - 1);
  if (rest != 0) totals = fold_dims<Op>(space, operation, totals.data, rest);
  return totals;
}

}  // namespace gshard::detail
