#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "gshard/core/tensor.hpp"
#include "gshard/ops/math.hpp"
#include "gshard/ops/row_statistic.hpp"

namespace gshard {
namespace detail {

/// x less the row's maximum. An infinite maximum is left out, so that a row of -inf has a log-sum of -inf.
struct shift_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A peak) const {
    return x - choose(std::abs(peak) < std::numeric_limits<A>::infinity(), peak, A{0});
  }
};

struct shifted_exp_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x, const pack<A>& peak) const {
    return exp_op{}(apply_to_packs(shift_op{}, x, peak));
  }
};

/// exp(x - its row's shift).
template <class T>
struct exponential_rows {
  using A = accumulator_t<T>;

  stored_rows<T> x;
  const A* shifts;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    return shifted_exp_op{}(x(row, column, count), uniform_pack(shifts[row]));
  }
};

struct log_probability_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A peak, A log_total) const {
    return shift_op{}(x, peak) - log_total;
  }
};

struct unshift_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A log_total, A peak) const {
    return shift_op{}(log_total, -peak);
  }
};

enum class softmax_output : std::uint8_t { probabilities, log_probabilities, log_total };

template <class T>
array normalize_exponentials(const char* operation, array x, int dim, softmax_output output) {
  using A = accumulator_t<T>;
  const layout placed = x.placed;
  const array peak = row_statistic<maximum_op, T>(operation, x, dim);
  array kept = output == softmax_output::log_probabilities ? x : array{};
  array weights = map_arrays<shifted_exp_op, A, T, A>(operation, placed, {std::move(x), peak});
  array total = row_statistic<add_op, A>(operation, weights, dim);
  if (output == softmax_output::probabilities) {
    return map_arrays<divide_op, T, A, A>(operation, placed, {std::move(weights), std::move(total)});
  }
  total = map_arrays<log_op, A, A>(operation, peak.placed, {std::move(total)});
  if (output == softmax_output::log_probabilities) {
    return map_arrays<log_probability_op, T, T, A, A>(operation, placed, {std::move(kept), peak, std::move(total)});
  }
  return squeezed(map_arrays<unshift_op, T, A, A>(operation, peak.placed, {std::move(total), peak}), dim);
}
GSHARD_DETAIL_COMPILED_FLOATS(normalize_exponentials)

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
template <class T>
array exponentials_gradient(const char* operation, array dy, const array& kept, int dim, softmax_output output) {
  using A = accumulator_t<T>;
  const layout& placed = kept.placed;
  if (output == softmax_output::log_total) {
    return map_arrays<multiply_op, T, T, T>(
        operation, placed,
        {normalize_exponentials<T>(operation, kept, dim, softmax_output::probabilities),
         with_unit_dim(std::move(dy), dim)});
  }
  if (output == softmax_output::log_probabilities) {
    const array total = row_statistic<add_op, T>(operation, dy, dim);
    return map_arrays<log_softmax_gradient, T, T, T, A>(operation, placed, {std::move(dy), kept, total});
  }
  const array total =
      row_statistic<add_op, A>(operation, map_arrays<multiply_op, A, T, T>(operation, placed, {dy, kept}), dim);
  return map_arrays<softmax_gradient, T, T, T, A>(operation, placed, {std::move(dy), kept, total});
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
GSHARD_DETAIL_COMPILED_FLOATS(normalize_variable)

template <softmax_output Output, int Dim, elementwise_rule Rule, class X>
auto softmax_family(const char* operation, X& x) {
  constexpr int dim = dim_index<X, Dim>;
  using T = element_of<X>;
  using result =
      tensor_for<T, mesh_of<X>, Output == softmax_output::log_total ? Rule.result.without_dim(dim) : Rule.result>;
  if constexpr (Rule.fault == elementwise_fault::none) {
    return access::make<result>(normalize_variable<T>(operation, access::take(operation, x), dim, Output));
  } else {
    return result{};
  }
}

template <class X>
inline constexpr elementwise_rule softmax_rule = uniform_rule<domain::floating, linearity::none, X>;

}  // namespace detail

/// A split `Dim` costs two all-reduces of one value per row, here and in the two functions below.
template <int Dim = -1, tensor X>
[[nodiscard]] auto softmax(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("softmax", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::probabilities, Dim, detail::softmax_rule<X>>("softmax", x);
}

template <int Dim = -1, tensor X>
[[nodiscard]] auto log_softmax(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("log_softmax", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::log_probabilities, Dim, detail::softmax_rule<X>>("log_softmax",
                                                                                                         x);
}

/// Removes `Dim`.
template <int Dim, tensor X>
[[nodiscard]] auto logsumexp(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("logsumexp", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::log_total, Dim, detail::softmax_rule<X>>("logsumexp", x);
}

}  // namespace gshard
