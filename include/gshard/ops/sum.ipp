#pragma once

#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/ops/impl/operator_functors.hpp"
#include "gshard/ops/sum.hpp"

namespace gshard::detail {

/// out = x / count, in a floating-point type.
inline void divide_by_count(const char* operation, const array& out, const view& x, index_t count) {
  with_floating_accumulator(out.type, [&]<class A>(A /*type*/) {
    const array divisor = constant(operation, out.ranks, static_cast<A>(count));
    map<A, A, A>(out.space(), divide_op{}, out.data(), x, divisor.data().stretched(x.shape));
  });
}

GSHARD_DETAIL_INLINE array reduce_dims(const char* operation, const array& x, dim_set summed, bool average,
                                       const layout& to) {
  dims shape;
  index_t count = 1;
  for (int d = 0; d < x.shape.size(); ++d) {
    if (has(summed, d)) {
      count *= x.shape[d];
    } else {
      shape.push_back(x.shape[d]);
    }
  }
  array total = outline(operation, x.ranks, accumulator_of(x.type), propagate_sum(x.placed, summed), shape);
  total.storage = sum_dims(x.space(), operation, x.data(), summed).owner;
  total = reshard(operation, std::move(total), to);
  if (average) divide_by_count(operation, total, total.data(), count);
  return converted(operation, std::move(total), x.type);
}

/// Repeats a reduction's gradient along the dimensions that it removed from an operand of this form.
inline array spread_over(const char* operation, array gradient, const array& operand, dim_set summed, bool average) {
  index_t count = 1;
  for (int d = 0; d < operand.shape.size(); ++d) {
    if (!has(summed, d)) continue;
    gradient = with_unit_dim(std::move(gradient), d);
    count *= operand.shape[d];
  }
  array result = uninitialized(operation, operand.ranks, operand.type, operand.placed.summed(), operand.shape);
  divide_by_count(operation, result, gradient.data().stretched(result.local.shape), average ? count : 1);
  return result;
}

GSHARD_DETAIL_INLINE variable reduce_variable(const char* operation, const variable& x, dim_set summed, bool average,
                                              const layout& to) {
  const operation_span span(x, operation);
  array result = reduce_dims(operation, x, summed, average, to);
  return recorded(std::move(result), {source_of(x)}, [=, operand = form_of(x)](pullback& back) {
    back.give(0, spread_over(operation, back.take(), operand, summed, average));
  });
}

}  // namespace gshard::detail
