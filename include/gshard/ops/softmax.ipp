#pragma once

#include <concepts>
#include <utility>

#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/softmax.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard::detail {

/// An exponential costs a CPU more than its cache does, so it leaves each in the result, if that can hold it unrounded.
template <class T>
inline constexpr bool keeps_exponentials = !on_gpu && std::same_as<T, accumulator_t<T>>;

template <class T>
struct summed_exponential_rows {
  exponential_rows<T> exponentials;
  T* kept;  // or null

  GSHARD_FUNCTION pack<accumulator_t<T>> operator()(index_t row, index_t column, index_t count) const {
    const auto values = exponentials(row, column, count);
    if (keeps_exponentials<T> && kept != nullptr)
      store(values, kept + row * exponentials.shifted.x.width + column, count);
    return values;
  }
};

template <class T>
struct softmax_rows {
  using A = accumulator_t<T>;

  summed_exponential_rows<T> in;
  statistic_rows<A> totals;
  bool is_log;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const shifted_rows<T>& shifted = in.exponentials.shifted;
    const pack<A> total = totals(row, column, count);
    if (is_log)
      return apply_to_packs([](A v, A log_total) { return v - log_total; }, shifted(row, column, count), total);
    return apply_to_packs([](A e, A sum) { return e / sum; },
                          keeps_exponentials<T> ? stored_rows<T>{in.kept, shifted.x.width}(row, column, count)
                                                : in.exponentials(row, column, count),
                          total);
  }
};

template <class T>
array normalize_exponentials(const char* operation, array given, int dim, softmax_output output) {
  using A = accumulator_t<T>;
  const array x = std::move(given);
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  const array peaks = statistic_like(operation, x, dim, dtype_of<A>);
  array totals = statistic_like(operation, x, dim, dtype_of<A>);
  array y;
  if (output != softmax_output::log_total) y = x.can_donate() ? x : uninitialized_like(operation, x, x.type);
  const shifted_rows<T> shifted{rows_around(sizes, x.values<const T>()), {peaks.values<A>(), sizes}};
  const bool is_log = output != softmax_output::probabilities;
  const summed_exponential_rows<T> exponentials{{shifted}, is_log ? nullptr : y.values<T>()};
  run_row_steps(operation, x, dim, folding<maximum_op, A>(shifted.x, peaks),
                folding<add_op, A>(exponentials, totals, log_if{is_log}),
                writing<T>(softmax_rows<T>{exponentials, {totals.values<A>(), sizes}, is_log}, y));
  if (y.ranks) return y;
  return squeezed(map_arrays<unshift_op, A, A, A>(operation, peaks.placed, {std::move(totals), peaks}, x.type), dim);
}

/// What the gradient adds up along the dimension.
template <class T>
struct softmax_overlap_rows {
  stored_rows<T> dy;
  stored_rows<T> y;
  bool is_log;

  GSHARD_FUNCTION pack<accumulator_t<T>> operator()(index_t row, index_t column, index_t count) const {
    if (is_log) return dy(row, column, count);
    return apply_to_packs(multiply_op{}, dy(row, column, count), y(row, column, count));
  }
};

template <class T>
struct softmax_gradient_rows {
  using A = accumulator_t<T>;

  softmax_overlap_rows<T> in;
  statistic_rows<A> totals;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const pack<A> dy = in.dy(row, column, count);
    const pack<A> y = in.y(row, column, count);
    const pack<A> total = totals(row, column, count);
    if (in.is_log) return apply_to_packs([](A d, A p, A sum) { return d - p * sum; }, dy, exp_op{}(y), total);
    return apply_to_packs([](A d, A p, A sum) { return p * (d - sum); }, dy, y, total);
  }
};

/// `kept` is the result, or the operand of logsumexp.
template <class T>
array exponentials_gradient(const char* operation, array dy, const array& kept, int dim, softmax_output output) {
  using A = accumulator_t<T>;
  if (output == softmax_output::log_total) {
    return map_arrays<multiply_op, A, A, A>(
        operation, kept.placed,
        {normalize_exponentials<T>(operation, kept, dim, softmax_output::probabilities),
         with_unit_dim(std::move(dy), dim)},
        kept.type);
  }
  const around_dim sizes = around_dim::of(kept.local.shape, dim);
  const array totals = statistic_like(operation, kept, dim, dtype_of<A>);
  array dx = dy.can_donate() ? dy : uninitialized_like(operation, dy, dy.type);
  const softmax_overlap_rows<T> in{rows_around(sizes, dy.values<const T>()), rows_around(sizes, kept.values<const T>()),
                                   output == softmax_output::log_probabilities};
  run_row_steps(operation, kept, dim, folding<add_op, A>(in, totals),
                writing<T>(softmax_gradient_rows<T>{in, {totals.values<A>(), sizes}}, dx));
  return dx;
}

template <class T>
variable normalize_variable(const char* operation, variable x, int dim, softmax_output output) {
  const operation_span span(x, operation);
  const value_id source = source_of(x);
  array kept = source && output == softmax_output::log_total ? array(x) : array{};
  array result = normalize_exponentials<T>(operation, std::move(x), dim, output);
  if (!source) return result;
  if (!kept.ranks) kept = result;
  return recorded(std::move(result), {source}, [=](pullback& back) {
    back.give(0, exponentials_gradient<T>(operation, back.take(), kept, dim, output));
  });
}

}  // namespace gshard::detail
