#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/impl/math_functors.hpp"
#include "gshard/ops/squeeze.hpp"
#include "gshard/ops/sum.hpp"

namespace gshard::detail {

/// out = x / divisor, in a floating-point type.
inline void divide_by(const char* operation, const array& out, const view& x, double divisor) {
  with_floating_accumulator(out.type, [&]<class A>(A /*type*/) {
    const array value = constant(operation, out.ranks, static_cast<A>(divisor));
    map<A, A, A>(out.space(), divide_op{}, out.data(), x, value.data().stretched(x.shape));
  });
}

/// The kernel of a reduction, whose result is of accumulators.
template <class Op>
void fold_shard(const kernel_call& call, const view& in, dim_set folded) {
  call.results[0].type = accumulator_of(in.type);
  call.results[0].storage = fold_dims<Op>(call.inputs[0].space(), call.operation, in, folded).owner;
}

GSHARD_DETAIL_INLINE variable reduce_variable(const char* operation, const variable& x, dim_set summed, bool average,
                                              const layout& to, double correction) {
  const operation_span span(x, operation);
  index_t count = 1;
  for (int d = 0; d < x.shape.size(); ++d) count *= has(summed, d) ? x.shape[d] : 1;
  const double divisor = average ? std::max(static_cast<double>(count) - correction, 0.0) : 1;
  const auto spread = [summed, divisor](const kernel_call& call) {
    const array& dx = call.allocated();
    array dy = call.incoming[0];
    for (int d = 0; d < dx.shape.size(); ++d) {
      if (has(summed, d)) dy = with_unit_dim(std::move(dy), d);
    }
    divide_by(call.operation, dx, dy.data().stretched(dx.local.shape), divisor);
  };
  const auto add_up = [&](const kernel_call& call) { fold_shard<add_op>(call, call.inputs[0].data(), summed); };
  variable addends = run_operation(operation, sum_signature(x.shape.size(), summed), x, {add_up, spread});
  const value_id id = addends.id;
  array total = reshard(operation, std::move(addends), to);
  if (average) divide_by(operation, total, total.data(), divisor);
  return {converted(operation, std::move(total), x.type), id};
}

template <class A>
variable variance_variable(const variable& x, dim_set summed, double correction) {
  constexpr const char* operation = "variance";
  const operation_span span(x, operation);
  if (!std::isfinite(correction))
    fail(error_kind::invalid_argument, "variance: the correction is ", correction, ", but must be finite");
  const layout to = plan_operation(sum_signature(x.shape.size(), summed), std::array{x.placed}).output(0).summed();
  variable wide(converted(operation, x, dtype_of<A>), x.id);
  variable centre = reduce_variable(operation, wide, summed, true, to);
  for (int d = 0; d < x.shape.size(); ++d) {
    if (has(summed, d)) centre = unsqueeze_variable(centre, d);
  }
  std::array operands{std::move(wide), std::move(centre)};
  std::array deviations{
      map_variables(operation, elementwise_of<subtract_op, A, A, A>(), dtype_of<A>, x.placed, operands)};
  const variable squares =
      map_variables(operation, elementwise_of<square_op, A, A>(), dtype_of<A>, x.placed, deviations);
  const variable result = reduce_variable(operation, squares, summed, true, to, correction);
  return {converted(operation, result, x.type), result.id};
}

GSHARD_DETAIL_INLINE array largest_flags(const char* operation, const array& flags, dim_set folded) {
  const auto fold_bytes = [&](const kernel_call& call) {
    fold_shard<maximum_op>(call, view::dense(flags.storage.get(), dtype::u8, flags.local.shape), folded);
  };
  array largest = run_operation(operation, sum_signature(flags.shape.size(), folded), flags, {fold_bytes});
  const axis_set axes = std::exchange(largest.placed.partial, 0);
  return all_reduced(operation, std::move(largest), axes, reduce_op::max);
}

}  // namespace gshard::detail
