#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/ops/operators.hpp"
#include "gshard/train/remat.hpp"

namespace gshard {

namespace detail {

template <class X>
auto as_tuple(X x) {
  if constexpr (tree_tuple<X>) {
    return x;
  } else {
    return std::tuple<X>(std::move(x));
  }
}

/// A handle with no values, from which others of its kind can be made.
template <class X>
X shell_of(const X& x) {
  return made_like<X>(x, form_of(access::get("custom_vjp", x)));
}

/// The gradient of an output, in its layout with nothing partial.
template <class Output>
auto incoming_gradient(pullback& back, std::size_t position, const Output& shell) {
  return made_like<rebound<Output, element_of<Output>, layout_of<Output>.summed()>>(shell, back.take(position));
}

/// Tokens are summed over their rows, if the input has none.
void give_checked(pullback& back, std::size_t input, const array& form, const array& gradient);

template <class Input, class Gradient>
void give_gradient(pullback& back, std::size_t input, const array& form, const Gradient& gradient) {
  if constexpr (operand<Gradient>) {
    constexpr bool fits = tensor<Gradient> ? tensor<Input> && Input::ndim == Gradient::ndim
                                           : operand_kind<Gradient>::template accepts<Input>;
    static_assert(same_mesh<Input, Gradient> && same_element<Input, Gradient> && fits,
                  "custom_vjp: a gradient differs from its input in mesh, element type or dimensions; return one per "
                  "input, in order");
    give_checked(back, input, form, access::get("custom_vjp", gradient));
  } else {
    static_assert(std::same_as<Gradient, std::nullopt_t>,
                  "custom_vjp: a gradient is not a tensor; return a tuple of tensors, with std::nullopt for none");
  }
}

template <class... Inputs, class Backward, class Residuals, class Outputs, std::size_t... O, std::size_t... I>
void call_backward(pullback& back, const Backward& backward, const Residuals& residuals, const Outputs& shells,
                   const std::array<array, sizeof...(Inputs)>& forms, std::index_sequence<O...> /*outputs*/,
                   std::index_sequence<I...> /*inputs*/) {
  const auto gradients = as_tuple(backward(residuals, incoming_gradient(back, O, std::get<O>(shells))...));
  constexpr bool one_each = std::tuple_size_v<decltype(gradients)> == sizeof...(Inputs);
  static_assert(one_each,
                "custom_vjp: the rule must return one gradient per input; return a tuple, with std::nullopt for none");
  if constexpr (one_each) (give_gradient<Inputs>(back, I, forms[I], std::get<I>(gradients)), ...);
}

void record_custom_step(const leaves& results, std::span<const value_id> sources, gradient_rule rule);

}  // namespace detail

/// An operation with a gradient rule of your own. forward(inputs...) returns a pair: the result, which is a tensor or a
/// tuple of them, and whatever the rule needs. backward(that, dy...) gets each result's gradient in its layout, with
/// partial axes replicated. It returns a tuple of the inputs' gradients, or the only one: each in the input's layout,
/// or partial over axes that replicate the input, or std::nullopt. `backward` captures nothing. Tokens may stand for
/// tensors, and the gradient of a scalar or a vector of features may be tokens, which are then summed.
template <class Forward, class Backward, detail::operand... Inputs>
[[nodiscard]] auto custom_vjp(Forward&& forward, Backward backward, const Inputs&... inputs) {
  using namespace detail;
  static_assert(
      self_contained<Backward>,
      "custom_vjp: the rule has captures, which may be gone when it runs; return them from the forward function");
  auto [result, residuals] = forward(stop_gradient(inputs)...);
  static_assert(!borrows<std::remove_cvref_t<decltype(residuals)>>(),
                "custom_vjp: what is kept for the rule has references, pointers or const fields, and what it refers "
                "to may be gone when the rule runs; keep values");
  using outputs = decltype(as_tuple(result));
  const auto shells = std::apply([](const auto&... each) { return std::tuple(shell_of(each)...); }, as_tuple(result));
  const std::array<array, sizeof...(Inputs)> forms{form_of(access::get("custom_vjp", inputs))...};
  record_custom_step(leaves_of("custom_vjp", result), std::array{source_of(access::get("custom_vjp", inputs))...},
                     [backward, shells, forms, kept = std::move(residuals)](pullback& back) {
                       call_backward<Inputs...>(back, backward, kept, shells, forms,
                                                std::make_index_sequence<std::tuple_size_v<outputs>>{},
                                                std::index_sequence_for<Inputs...>{});
                     });
  return result;
}

}  // namespace gshard
