#pragma once

#include <concepts>
#include <utility>

#include "gshard/ops/einsum.hpp"
#include "gshard/ops/math.hpp"

namespace gshard {

namespace detail {

/// Where x [..., K] · w [K, N] lies if only w moves.
constexpr layout product_layout(const layout& x, const layout& w) {
  const layout rows = x.without_dim(x.ndim() - 1);
  const axis_set depth = x[x.ndim() - 1].set();
  const layout for_use = w.without(rows.used_axes());
  layout result = rows.with_last_dim(for_use[1].without(depth));
  result.partial |= depth | for_use[0].set();
  return result;
}

/// A weight for an einsum of T. If T holds all its values, or it is packed, only the type changes here, and GEMM reads
/// the values as they are.
template <class T, class W>
auto as_factor(const W& w) {
  if constexpr (floating_element<T> && floating_element<element_of<W>> && !partial_tensor<W>) {
    const variable& held = access::weights("nn::linear", w);
    if (std::same_as<accumulator_t<element_of<W>>, T> || held.packed)
      return access::make<sharded_tensor<T, mesh_of<W>, spec_of<W>>>(held);
  }
  return cast<T>(w);
}

void check_linear(const dims& x, const dims& w);

}  // namespace detail

namespace nn {

/// A weight is cast to its input's element type, and gathered along the axes that split the input's rows. So float
/// weights serve bfloat16 activations, and weights may be split over a data axis. The backward pass gathers them again.
///
/// x [..., K] times w [K, N], for up to three leading dimensions. With no `Out`, splitting N splits the features, and
/// splitting K gives a partial.
template <class Out = detail::inferred, tensor X, tensor W>
[[nodiscard]] auto linear(const X& x, const W& w) {
  using namespace detail;
  constexpr bool fits = X::ndim >= 1 && X::ndim <= 4 && W::ndim == 2;
  static_assert(fits,
                "nn::linear: it takes x [..., K] of at most 4 dimensions and w [K, N]; use einsum for other shapes");
  if constexpr (fits) check_linear(access::get("nn::linear", x).shape, access::weights("nn::linear", w).shape);
  if constexpr (!fits) {
    return x;
  } else if constexpr (std::same_as<Out, inferred>) {
    return linear<spec_for<mesh_of<X>, product_layout(layout_of<X>, layout_of<W>)>>(x, w);
  } else if constexpr (X::ndim == 1) {
    return einsum<"k,kn->n", Out>(x, as_factor<element_of<X>>(w));
  } else if constexpr (X::ndim == 2) {
    return einsum<"ak,kn->an", Out>(x, as_factor<element_of<X>>(w));
  } else if constexpr (X::ndim == 3) {
    return einsum<"abk,kn->abn", Out>(x, as_factor<element_of<X>>(w));
  } else {
    return einsum<"abck,kn->abcn", Out>(x, as_factor<element_of<X>>(w));
  }
}

/// relu(x·wi)·wo, in the layout of x. Splitting the hidden width of wi [M, H] and wo [H, M] costs one all-reduce.
template <tensor X, tensor Wi, tensor Wo>
[[nodiscard]] X relu_block(const X& x, const Wi& wi, const Wo& wo) {
  return linear<spec_of<X>>(relu(linear(x, wi)), wo);
}

/// The same with the exact GELU.
template <tensor X, tensor Wi, tensor Wo>
[[nodiscard]] X gelu_block(const X& x, const Wi& wi, const Wo& wo) {
  return linear<spec_of<X>>(gelu(linear(x, wi)), wo);
}

/// (silu(x·gate) ⊙ x·wi)·wo.
template <tensor X, tensor Wi, tensor Wo>
[[nodiscard]] X swiglu_block(const X& x, const Wi& gate, const Wi& wi, const Wo& wo) {
  auto gated = silu(linear(x, gate));
  return linear<spec_of<X>>(std::move(gated) * linear(x, wi), wo);
}

}  // namespace nn

}  // namespace gshard
