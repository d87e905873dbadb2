#pragma once

#include <array>

#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

template <class T>
variable norm_variable(const char* operation, const variable& x, const variable* scale, const variable* bias,
                       bool centred, double epsilon);

template <class X, class... Weights>
X normalize(const char* operation, bool centred, double epsilon, const X& x, const Weights&... weights) {
  static_assert(floating_element<element_of<X>> && X::ndim > 0 && layout_of<X>.partial == 0,
                "nn::layer_norm or rms_norm: the input must be floating-point, with a dimension of features, and not "
                "partial; cast or all_reduce it");
  static_assert(
      same_mesh<X, Weights...> && ((floating_element<element_of<Weights>> && Weights::ndim == 1) && ...),
      "nn::layer_norm or rms_norm: the scale and bias must be floating-point vectors on the input's mesh; cast or "
      "reshape them, or for one per expert, leave them out and multiply by moe::per_expert");
  const std::array<const variable*, 2> given{&access::get(operation, weights)...};
  return made_like<X>(x, norm_variable<floating_or_float<X>>(operation, access::get(operation, x), given[0], given[1],
                                                             centred, epsilon));
}

}  // namespace detail

namespace nn {

/// scale · (x - mean) / √(variance + epsilon) along the last dimension. Splitting that costs all-reduces of one value
/// per row. The scale may have any layout and floating-point type.
template <detail::operand X, detail::operand Scale>
[[nodiscard]] X layer_norm(const X& x, const Scale& scale, double epsilon = 1e-5) {
  return detail::normalize("nn::layer_norm", true, epsilon, x, scale);
}

template <detail::operand X, detail::operand Scale, detail::operand Bias>
[[nodiscard]] X layer_norm(const X& x, const Scale& scale, const Bias& bias, double epsilon = 1e-5) {
  return detail::normalize("nn::layer_norm", true, epsilon, x, scale, bias);
}

/// scale · x / √(mean(x²) + epsilon), in the same way.
template <detail::operand X, detail::operand Scale>
[[nodiscard]] X rms_norm(const X& x, const Scale& scale, double epsilon = 1e-6) {
  return detail::normalize("nn::rms_norm", false, epsilon, x, scale);
}

/// These two have no scale.
template <detail::operand X>
[[nodiscard]] X layer_norm(const X& x, double epsilon = 1e-5) {
  return detail::normalize("nn::layer_norm", true, epsilon, x);
}

template <detail::operand X>
[[nodiscard]] X rms_norm(const X& x, double epsilon = 1e-6) {
  return detail::normalize("nn::rms_norm", false, epsilon, x);
}

}  // namespace nn

}  // namespace gshard
