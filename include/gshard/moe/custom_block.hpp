#pragma once

#include <cstddef>
#include <utility>

#include "gshard/moe/blocks.hpp"
#include "gshard/moe/impl/activation_kernel.hpp"

namespace gshard {

namespace detail {

template <class F, std::size_t... I>
struct users_activation {
  const F* f;

  template <class T>
  activation operator()(T /*type*/) const {
    if constexpr (check_function<F, repeated<accumulator_t<T>, decltype(I)>...>()) {
      constexpr bool is_differentiable = has_derivative<F, repeated<accumulator_t<T>, decltype(I)>...>;
      static_assert(is_differentiable,
                    "moe::block: the activation has no derivative; make it a template, or give it a member "
                    "`derivative`");
      if constexpr (is_differentiable) return compiled_activation<T, I...>(*f);
    }
    return {};
  }
};

}  // namespace detail

namespace moe {

/// activation(x·wi)·wo, as `relu_block` does it and in the same one step. The activation is a function that
/// `elementwise` would take, with a derivative.
template <dispatched X, class F, projection Wi, projection Wo>
[[nodiscard]] auto block(X x, const F& activation, const Wi& wi, const Wo& wo) {
  return detail::expert_block_of("moe::block", detail::users_activation<F, 0>{&activation}, std::move(x), wo, wi);
}

/// activation(x·gate, x·wi)·wo.
template <dispatched X, class F, projection Gate, projection Wi, projection Wo>
[[nodiscard]] auto block(X x, const F& activation, const Gate& gate, const Wi& wi, const Wo& wo) {
  return detail::expert_block_of("moe::block", detail::users_activation<F, 0, 1>{&activation}, std::move(x), wo, gate,
                                 wi);
}

}  // namespace moe

}  // namespace gshard
