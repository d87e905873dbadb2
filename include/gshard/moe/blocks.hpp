#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "gshard/moe/activation.hpp"
#include "gshard/moe/tokens.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {

namespace moe {

/// A block's matrices [E, K, N], with a bias [E, N] to add to their product.
template <tensor Weight, tensor Bias>
struct biased {
  Weight weight;
  Bias bias;

  GSHARD_FIELDS(weight, bias)
};

template <tensor Weight, tensor Bias>
biased(Weight, Bias) -> biased<Weight, Bias>;

/// What a block multiplies by: a tensor, or a `biased` one.
template <class W>
concept projection = tensor<W> || detail::is_instance<W, biased>;

}  // namespace moe

namespace detail {

template <moe::projection W>
const auto& matrices_of(const W& w) {
  if constexpr (tensor<W>) {
    return w;
  } else {
    return w.weight;
  }
}

template <class W>
using matrices_type = std::remove_cvref_t<decltype(matrices_of(std::declval<const W&>()))>;

template <class X, class W>
inline constexpr bool fits_block = same_mesh<X, W> && W::ndim == 3;
template <class X, class W, class Bias>
inline constexpr bool fits_block<X, moe::biased<W, Bias>> = fits_block<X, W> && same_mesh<X, Bias> && Bias::ndim == 2;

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
      layout_of<Wi>[2].without(row_axes<mesh_of<X>, typename X::groups_type, typename X::experts_type>);
  static constexpr layout in = block_layout(layout_of<Wi>, experts, hidden, 2);
  static constexpr layout out = block_layout(layout_of<Wo>, experts, hidden, 1);
};

/// Weights that cross ranks go in the narrower type. Any others keep theirs, which GEMM converts as it reads them.
variable block_weights(const char* operation, const variable& weights, const layout& to, dtype type);

/// The activation's first input, its second and the output, and then their biases. Any that is missing has no mesh.
template <class Array>
using block_parts = std::array<Array, 6>;

variable run_expert_block(const char* operation, const activation& function,
                          const std::shared_ptr<const dispatch_plan>& plan, variable x,
                          const block_parts<variable>& weights);

template <class T, class W>
variable weights_for_block(const char* operation, const W& w, const layout& to) {
  if constexpr (floating_element<element_of<W>>) {
    return block_weights(operation, access::weights(operation, w), to, dtype_of<T>);
  } else {
    return block_weights(operation, access::get(operation, cast<T>(w)), to, dtype_of<T>);
  }
}

/// Only one of the ranks that hold addends of a product adds the bias.
template <class T, class W>
void place_projection(const char* operation, block_parts<variable>& parts, std::size_t position, const W& w,
                      const layout& to) {
  parts[position] = weights_for_block<T>(operation, matrices_of(w), to);
  if constexpr (!tensor<W>) {
    const layout of_bias{{to[0], to[2]}, to[1].set()};
    static_cast<void>(access::get(operation, w.bias));  // refuses one that is packed
    parts[3 + position] = weights_for_block<T>(operation, w.bias, of_bias);
  }
}

/// make(T{}) gives the activation for the tokens' type.
template <class Make, class X, class Wo, class Wi, class... Second>
auto expert_block_of(const char* operation, const Make& make, X x, const Wo& wo, const Wi& first,
                     const Second&... second) {
  using T = element_of<X>;
  constexpr bool tokens_fit = floating_element<T> && layout_of<X>.used_axes() == 0;
  constexpr bool weights_fit = fits_block<X, Wo> && (fits_block<X, Wi> && ... && fits_block<X, Second>);
  static_assert(tokens_fit,
                "moe block: the tokens must be floating-point, with whole features and nothing partial; cast or "
                "all_reduce them, or use grouped_matmul");
  static_assert(weights_fit,
                "moe block: the weights must be [E, M, H] and [E, H, N], and any biases [E, H] and [E, N], on the "
                "tokens' mesh; reshape them");
  if constexpr (tokens_fit && weights_fit) {
    using layouts = block_layouts<X, matrices_type<Wi>, matrices_type<Wo>>;
    constexpr layout placed{layout::replicated(2).splits, layouts::hidden.set()};
    block_parts<variable> parts;
    place_projection<T>(operation, parts, 0, first, layouts::in);
    (place_projection<T>(operation, parts, 1, second, layouts::in), ...);
    place_projection<T>(operation, parts, 2, wo, layouts::out);
    return made_like<rebound<X, T, placed>>(
        x, run_expert_block(operation, make(T{}), access::plan_of(x), access::take_as_it_is(operation, x), parts));
  } else {
    return rebound<X, T, layout::replicated(2)>{};
  }
}

struct built_in {
  activation_kind kind;

  template <class T>
  activation operator()(T /*type*/) const {
    return built_in_activation<T>(kind);
  }
};

}  // namespace detail

namespace moe {

/// The feed-forward blocks of nn/, with a matrix for each expert: wi and gate are [E, M, H], and wo is [E, H, N]. Each
/// may be `biased`. A weight is cast to the tokens' type as it is used, and gathered along any axis
/// that does not split E as in the dispatch, or the first weight's H. A split H gives a partial.
///
/// relu(x·wi)·wo.
template <dispatched X, projection Wi, projection Wo>
[[nodiscard]] auto relu_block(X x, const Wi& wi, const Wo& wo) {
  using namespace detail;
  return expert_block_of("moe::relu_block", built_in{activation_kind::relu}, std::move(x), wo, wi);
}

/// The same with the exact GELU.
template <dispatched X, projection Wi, projection Wo>
[[nodiscard]] auto gelu_block(X x, const Wi& wi, const Wo& wo) {
  using namespace detail;
  return expert_block_of("moe::gelu_block", built_in{activation_kind::gelu}, std::move(x), wo, wi);
}

/// (silu(x·gate) ⊙ x·wi)·wo.
template <dispatched X, projection Gate, projection Wi, projection Wo>
[[nodiscard]] auto swiglu_block(X x, const Gate& gate, const Wi& wi, const Wo& wo) {
  using namespace detail;
  return expert_block_of("moe::swiglu_block", built_in{activation_kind::swiglu}, std::move(x), wo, gate, wi);
}

}  // namespace moe

}  // namespace gshard
