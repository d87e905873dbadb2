#pragma once

#include <array>
#include <memory>
#include <utility>

#include "gshard/moe/activation.hpp"
#include "gshard/moe/tokens.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

/// The layout in which a block uses weights [E, K, N], with `hidden` on dimension `dim`.
constexpr layout block_layout(const layout& weights, axis_list experts, axis_list hidden, int dim) {
  layout placed = layout::replicated(3);
  placed[0] = experts.starts_with(weights[0]) ? weights[0] : experts;
  placed[dim] = hidden;
  return placed;
}

/// For tokens X.
template <class X, class Wi, class Wo>
struct block_layouts {
  static constexpr axis_list experts = spec_layout<mesh_of<X>, spec<typename X::experts_type>>[0];
  static constexpr axis_list hidden =
      layout_of<Wi>[2].without(experts.set() | spec_layout<mesh_of<X>, spec<typename X::groups_type>>.used_axes());
  static constexpr layout in = block_layout(layout_of<Wi>, experts, hidden, 2);
  static constexpr layout out = block_layout(layout_of<Wo>, experts, hidden, 1);
};

/// Weights that cross ranks go in the narrower type. Any others keep theirs, which GEMM converts as it reads them.
variable block_weights(const char* operation, const variable& weights, const layout& to, dtype type);

variable run_expert_block(const char* operation, activation kind, activation_routine routine,
                          const std::shared_ptr<const dispatch_plan>& plan, variable x,
                          const std::array<variable, 3>& weights);

template <activation Kind, class T, class Mesh, class Groups, class Experts, class Spec, class Wi, class Wo>
auto expert_block_of(const char* operation, moe::tokens<T, Mesh, Groups, Experts, Spec> x, const Wi& first,
                     const Wo& wo, const Wi* linear = nullptr) {
  constexpr bool tokens_fit = floating_element<T> && spec_layout<Mesh, Spec>.used_axes() == 0;
  constexpr bool weights_fit = same_mesh<decltype(x), Wi, Wo> && Wi::ndim == 3 && Wo::ndim == 3;
  static_assert(tokens_fit,
                "moe block: the tokens must be floating-point, with whole features and nothing partial; cast or "
                "all_reduce them, or use grouped_matmul");
  static_assert(weights_fit,
                "moe block: the weights must be [E, M, H] and [E, H, N], on the tokens' mesh; reshape them");
  if constexpr (tokens_fit && weights_fit) {
    using layouts = block_layouts<decltype(x), Wi, Wo>;
    constexpr layout placed{layout::replicated(2).splits, layouts::hidden.set()};
    const auto for_use = [&]<class W>(const W& w, const layout& to) {
      if constexpr (floating_element<element_of<W>>) {
        return block_weights(operation, access::weights(operation, w), to, dtype_of<T>);
      } else {
        return block_weights(operation, access::get(operation, cast<T>(w)), to, dtype_of<T>);
      }
    };
    std::array<variable, 3> weights{for_use(first, layouts::in)};
    if (linear != nullptr) weights[1] = for_use(*linear, layouts::in);
    weights[2] = for_use(wo, layouts::out);
    return access::make<moe::tokens<T, Mesh, Groups, Experts, spec_for<Mesh, placed>>>(
        run_expert_block(operation, Kind, activate<T>, access::plan_of(x), access::take_as_it_is(operation, x),
                         weights),
        access::plan_of(x));
  } else {
    return moe::tokens<T, Mesh, Groups, Experts, spec<whole, whole>>{};
  }
}

}  // namespace detail

namespace moe {

/// The feed-forward blocks of nn/, with a matrix for each expert: wi and gate are [E, M, H], and wo is [E, H, N]. A
/// weight is cast to the tokens' type for the experts that have tokens, and gathered along any axis that does not split
/// E as in the dispatch, or wi's H. A split H gives a partial.
///
/// relu(x·wi)·wo.
template <dispatched X, tensor Wi, tensor Wo>
[[nodiscard]] auto relu_block(X x, const Wi& wi, const Wo& wo) {
  return detail::expert_block_of<detail::activation::relu>("moe::relu_block", std::move(x), wi, wo);
}

/// The same with the exact GELU.
template <dispatched X, tensor Wi, tensor Wo>
[[nodiscard]] auto gelu_block(X x, const Wi& wi, const Wo& wo) {
  return detail::expert_block_of<detail::activation::gelu>("moe::gelu_block", std::move(x), wi, wo);
}

/// (silu(x·gate) ⊙ x·wi)·wo.
template <dispatched X, tensor Wi, tensor Wo>
[[nodiscard]] auto swiglu_block(X x, const Wi& gate, const Wi& wi, const Wo& wo) {
  return detail::expert_block_of<detail::activation::swiglu>("moe::swiglu_block", std::move(x), gate, wo, &wi);
}

}  // namespace moe

}  // namespace gshard
