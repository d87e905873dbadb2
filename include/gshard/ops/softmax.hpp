#pragma once

#include <cstdint>

#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {

namespace detail {

enum class softmax_output : std::uint8_t { probabilities, log_probabilities, log_total };

template <class T>
variable normalize_variable(const char* operation, variable x, int dim, softmax_output output);

template <softmax_output Output, int Dim, elementwise_rule Rule, class X>
auto softmax_family(const char* operation, X& x) {
  constexpr int dim = dim_index<X, Dim>;
  using T = element_of<X>;
  using result = rebound<X, T, Output == softmax_output::log_total ? Rule.result.without_dim(dim) : Rule.result>;
  if constexpr (Rule.fault == elementwise_fault::none) {
    return made_like<result>(x, normalize_variable<T>(operation, access::take(operation, x), dim, Output));
  } else {
    return result{};
  }
}

template <class X>
inline constexpr elementwise_rule softmax_rule = uniform_rule<domain::floating, linearity::none, X>;

}  // namespace detail

/// A split `Dim` costs two all-reduces of one value per row, here and in the two functions below.
template <int Dim = -1, detail::operand X>
[[nodiscard]] auto softmax(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("softmax", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::probabilities, Dim, detail::softmax_rule<X>>("softmax", x);
}

template <int Dim = -1, detail::operand X>
[[nodiscard]] auto log_softmax(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("log_softmax", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::log_probabilities, Dim, detail::softmax_rule<X>>("log_softmax",
                                                                                                         x);
}

/// Removes `Dim`.
template <int Dim, detail::operand X>
[[nodiscard]] auto logsumexp(X x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("logsumexp", detail::softmax_rule<X>);
  return detail::softmax_family<detail::softmax_output::log_total, Dim, detail::softmax_rule<X>>("logsumexp", x);
}

}  // namespace gshard
