#pragma once

#include <utility>

#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/ops/impl/softmax.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard::detail {

struct log_probability_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A peak, A log_total) const {
    return shift_op{}(x, peak) - log_total;
  }
};

template <class A>
array normalize_exponentials(const char* operation, array x, int dim, softmax_output output) {
  const dtype type = x.type;
  const layout placed = x.placed;
  const array peak = row_statistic(operation, x, dim, reduce_op::max);
  array kept = output == softmax_output::log_probabilities ? x : array{};
  array weights = map_arrays<shifted_exp_op, A, A, A>(operation, placed, {std::move(x), peak});
  array total = row_statistic(operation, weights, dim, reduce_op::sum);
  if (output == softmax_output::probabilities) {
    return map_arrays<divide_op, A, A, A>(operation, placed, {std::move(weights), std::move(total)}, type);
  }
  total = map_arrays<log_op, A, A>(operation, peak.placed, {std::move(total)});
  if (output == softmax_output::log_probabilities) {
    return map_arrays<log_probability_op, A, A, A, A>(operation, placed, {std::move(kept), peak, std::move(total)},
                                                      type);
  }
  return squeezed(map_arrays<unshift_op, A, A, A>(operation, peak.placed, {std::move(total), peak}, type), dim);
}

struct softmax_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A y, A weighted_dy) const {
    return y * (dy - weighted_dy);
  }
};

struct log_softmax_gradient : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& dy, const pack<A>& y, const pack<A>& total_dy) const {
    return apply_to_packs([](A d, A p, A total) { return d - p * total; }, dy, exp_op{}(y), total_dy);
  }
};

/// `kept` is the result, or the operand of logsumexp.
template <class A>
array exponentials_gradient(const char* operation, array dy, const array& kept, int dim, softmax_output output) {
  const layout& placed = kept.placed;
  if (output == softmax_output::log_total) {
    return map_arrays<multiply_op, A, A, A>(
        operation, placed,
        {normalize_exponentials<A>(operation, kept, dim, softmax_output::probabilities),
         with_unit_dim(std::move(dy), dim)},
        kept.type);
  }
  if (output == softmax_output::log_probabilities) {
    const array total = row_statistic(operation, dy, dim, reduce_op::sum);
    return map_arrays<log_softmax_gradient, A, A, A, A>(operation, placed, {std::move(dy), kept, total}, kept.type);
  }
  const array total =
      row_statistic(operation, map_arrays<multiply_op, A, A, A>(operation, placed, {dy, kept}), dim, reduce_op::sum);
  return map_arrays<softmax_gradient, A, A, A, A>(operation, placed, {std::move(dy), kept, total}, kept.type);
}

template <class A>
variable normalize_variable(const char* operation, variable x, int dim, softmax_output output) {
  const operation_span span(x, operation);
  const value_id source = source_of(x);
  array kept = source && output == softmax_output::log_total ? array(x) : array{};
  array result = normalize_exponentials<A>(operation, std::move(x), dim, output);
  if (!source) return result;
  if (!kept.ranks) kept = result;
  return recorded(std::move(result), {source}, [=](pullback& back) {
    back.give(0, exponentials_gradient<A>(operation, back.take(), kept, dim, output));
  });
}

}  // namespace gshard::detail
