#pragma once

// Low-rank adaptation (Hu et al., arXiv 2106.09685).

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "gshard/core/freeze.hpp"
#include "gshard/nn/feed_forward.hpp"
#include "gshard/ops/pack.hpp"
#include "gshard/ops/random.hpp"

namespace gshard::nn {

struct lora_options {
  std::int64_t rank = 8;
  /// The update is alpha / rank · a·b. The default is the rank.
  std::optional<double> alpha = std::nullopt;
};

/// The factors of an update to a weight W, which is [K, N] or, for experts, [E, K, N]. They are at least float, and
/// their E, K and N are split as W's are.
template <tensor W>
struct lora_factors {
  static_assert(floating_element<element_of<W>> && (W::ndim == 2 || W::ndim == 3) && !partial_tensor<W>,
                "nn::adaptable: the weight must be floating-point [K, N] or [E, K, N], and not partial; reshape it");

  template <int Dim>
  using with_rank_at = detail::tensor_for<accumulator_t<element_of<W>>, mesh_of<W>,
                                          detail::layout_of<W>.with_whole_dim(detail::dim_index<W, Dim>)>;

  with_rank_at<-1> a;  ///< [K, rank]
  with_rank_at<-2> b;  ///< [rank, N]
  double scale = 1;

  GSHARD_FIELDS(a, b, scale)
};

/// A weight that can be fine-tuned by LoRA. `linear`, `moe::grouped_matmul` and both `swiglu_block`s take it in place
/// of a tensor, and cost nothing more while it has no adapter.
template <tensor W>
struct adaptable {
  W weight;
  std::optional<lora_factors<W>> lora = std::nullopt;

  GSHARD_FIELDS(weight, lora)

  /// Freezes the weight and adds an adapter, after merging any that it had. As in PEFT, a is uniform within ±1/√K and b
  /// is zero, so results stay the same until it is trained.
  void adapt(const lora_options& options, random::key key) {
    const double scale = options.alpha.value_or(static_cast<double>(options.rank)) / static_cast<double>(options.rank);
    if (options.rank < 1 || !std::isfinite(scale))
      detail::fail(error_kind::invalid_argument, "nn::adaptable: the rank must be at least 1, and alpha finite");
    merge();
    using A = accumulator_t<element_of<W>>;
    auto a_shape = weight.shape();
    auto b_shape = weight.shape();
    a_shape[W::ndim - 1] = b_shape[W::ndim - 2] = options.rank;
    const auto draws = random::uniform<A, spec_of<decltype(lora->a)>>(weight.mesh(), a_shape, key);
    lora = {(draws * 2 - 1) / std::sqrt(a_shape[W::ndim - 2]),
            zeros<A, spec_of<decltype(lora->b)>>(weight.mesh(), b_shape), scale};
    freeze(weight);
  }

  /// Adds the update to the weight, which is then neither frozen nor packed, and drops the adapter. It does not
  /// communicate.
  void merge() {
    if (!lora) return;
    auto update = [](const lora_factors<W>& f) {
      if constexpr (W::ndim == 2) {
        return einsum<"kr,rn->kn">(f.a * f.scale, f.b);
      } else {
        return einsum<"ekr,ern->ekn">(f.a * f.scale, f.b);
      }
    }(*lora);
    weight = cast<element_of<W>>(std::move(update) + cast<accumulator_t<element_of<W>>>(unpacked(weight)));
    lora.reset();
  }
};

/// x·weight + scale · (x·a)·b. Both terms are partial if K is split, so they share one collective.
template <class Out = detail::inferred, tensor X, tensor W>
[[nodiscard]] auto linear(const X& x, const adaptable<W>& w) {
  using result = decltype(linear<Out>(x, w.weight));
  if (!w.lora) return linear<Out>(x, w.weight);
  auto y = linear(x, w.weight);
  auto update = linear<spec_of<decltype(y)>>(linear(x, w.lora->a) * w.lora->scale, w.lora->b);
  return shard<spec_of<result>>(std::move(y) + std::move(update));
}

template <tensor X, tensor Wi, tensor Wo>
[[nodiscard]] X swiglu_block(const X& x, const adaptable<Wi>& gate, const adaptable<Wi>& wi, const adaptable<Wo>& wo) {
  auto gated = silu(linear(x, gate));
  return linear<spec_of<X>>(std::move(gated) * linear(x, wi), wo);
}

}  // namespace gshard::nn
