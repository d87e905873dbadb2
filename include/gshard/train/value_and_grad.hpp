#pragma once

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/core/leaves.hpp"

namespace gshard {

/// What `value_and_grad` returns.
template <class Loss, class Params, class Extra = void>
struct differentiated {
  Loss value;
  Params gradients;
  Extra extra;
};

template <class Loss, class Params>
struct differentiated<Loss, Params, void> {
  Loss value;
  Params gradients;
};

namespace detail {

void check_not_recording(const char* operation, const context& ranks);

/// Gives the parameters places on a new tape, and records `forward` on it.
tape record_pass(const char* operation, const leaves& params, function_ref<void()> forward);

/// Takes the outputs' gradients back through the tape, and replaces each parameter by its own.
void pull_back(const char* operation, tape& record, const leaves& params,
               std::vector<std::pair<value_id, array>> seeds);

/// With no gradient it becomes zeros, or has no values if it is frozen.
void replace_by_gradient(const char* operation, variable& param, array gradient);

/// Runs `forward`, which gives the loss, and replaces each parameter by its gradient.
void differentiate(const leaves& params, function_ref<variable()> forward);

template <class Result>
const auto& loss_in(const Result& result) {
  if constexpr (tree_tuple<Result>) {
    return std::get<0>(result);
  } else {
    return result;
  }
}

template <class Loss>
concept scalar_loss = tensor<Loss> && Loss::ndim == 0 && floating_element<element_of<Loss>>;

template <class Params, class Loss, class... Extras>
auto with_extras(Params& gradients, Loss& loss, Extras&... extras) {
  if constexpr (sizeof...(Extras) == 0) {
    return differentiated<Loss, Params>{std::move(loss), std::move(gradients)};
  } else {
    using extra = std::conditional_t<sizeof...(Extras) == 1, nth_type<0, Extras...>, std::tuple<Extras...>>;
    return differentiated<Loss, Params, extra>{std::move(loss), std::move(gradients), extra(std::move(extras)...)};
  }
}

}  // namespace detail

/// Calls f(params), and gives its value and its gradients, which have the type of `params`. `f` returns a scalar
/// tensor, or a pair or tuple that starts with one; the rest becomes a third member. Buffers, integers and unused
/// weights get zeros, and a frozen weight's gradient has no values. The backward pass runs whatever collectives the
/// gradients need. Calls do not nest.
template <class F, class Params>
[[nodiscard]] auto value_and_grad(F&& f, Params params) {
  using namespace detail;
  using result_type = std::remove_cvref_t<std::invoke_result_t<F&, const Params&>>;
  constexpr bool is_scalar = scalar_loss<std::remove_cvref_t<decltype(loss_in(std::declval<result_type>()))>>;
  static_assert(
      is_scalar,
      "value_and_grad: the loss is not a floating-point scalar; return sum(t) or mean(t), alone or first in a "
      "tuple, or use vjp");
  static_assert(!borrows<Params>(),
                "value_and_grad: the parameters have references, pointers or const fields, so they cannot be copied "
                "to hold the gradients; use std::tuple for std::tie");
  std::optional<result_type> result;
  const auto forward = [&] {
    result.emplace(f(std::as_const(params)));
    if constexpr (is_scalar) {
      return access::get("value_and_grad", loss_in(*result));
    } else {
      return variable{};
    }
  };
  differentiate(leaves_of("value_and_grad", params), forward);
  result_type& values = *result;  // NOLINT(bugprone-unchecked-optional-access): `forward` has run
  if constexpr (tree_tuple<result_type>) {
    return std::apply([&](auto&... parts) { return with_extras(params, parts...); }, values);
  } else {
    return with_extras(params, values);
  }
}

}  // namespace gshard
