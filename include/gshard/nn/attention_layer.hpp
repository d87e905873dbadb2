#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "gshard/base/tree.hpp"
#include "gshard/nn/attention.hpp"
#include "gshard/nn/feed_forward.hpp"
#include "gshard/nn/kv_cache.hpp"
#include "gshard/nn/stray_rows.hpp"
#include "gshard/ops/random.hpp"

namespace gshard::nn {

struct attention_sizes {
  std::int64_t model = 0;
  std::int64_t heads = 1;
  std::int64_t head_width = 0;
  /// For grouped-query attention, a divisor of `heads`. The default is `heads`.
  std::optional<std::int64_t> key_value_heads = std::nullopt;
};

/// Multi-head attention with its four projections, for x [B, T, M] whose M is whole. `Heads` splits the heads, for one
/// all-reduce. `Width` splits M, and is gathered for use. The weights are cast to the input's type.
template <class T, class Mesh, class Heads = whole, class Width = whole>
struct attention_layer {
  sharded_tensor<T, Mesh, spec<Width, Heads, whole>> wq, wk, wv;  // M H D
  sharded_tensor<T, Mesh, spec<Heads, whole, Width>> wo;          // H D M

  GSHARD_FIELDS(wq, wk, wv, wo)

  /// The [B, T, H, D] projections of an X. An axis that splits both its positions and the heads gathers the positions.
  template <tensor X>
  using heads_for = sharded_tensor<
      element_of<X>, Mesh,
      spec<detail::split_for<Mesh, detail::layout_of<X>[0].code>,
           detail::split_for<Mesh,
                             detail::layout_of<X>[1].without(detail::spec_layout<Mesh, spec<Heads>>[0].set()).code>,
           Heads, whole>>;
  template <tensor X>
  using cache_for = kv_cache<heads_for<X>>;

  /// Normal, with a variance of one over the number of inputs.
  [[nodiscard]] static attention_layer random(const Mesh& mesh, const attention_sizes& sizes, random::key key) {
    const auto keys = random::split<4>(key);
    const auto inward = [&](random::key own, std::int64_t heads) {
      return random::normal<T, spec_of<decltype(wq)>>(mesh, {sizes.model, heads, sizes.head_width}, own) /
             std::sqrt(sizes.model);
    };
    const std::int64_t groups = sizes.key_value_heads.value_or(sizes.heads);
    return {inward(keys[0], sizes.heads), inward(keys[1], groups), inward(keys[2], groups),
            random::normal<T, spec_of<decltype(wo)>>(mesh, {sizes.heads, sizes.head_width, sizes.model}, keys[3]) /
                std::sqrt(sizes.heads * sizes.head_width)};
  }

  /// Appends the keys and values of x. Given its padding [B, T], a NaN there does not reach the weights' gradients.
  template <tensor X>
  void remember(const X& x, cache_for<X>& cache,
                const decltype(attention_options<heads_for<X>>::padding)& padding = std::nullopt) const {
    const X harmless = detail::with_harmless_padding("nn::attention_layer", x, padding);
    auto keys = projected(harmless, wk);
    cache.append(std::move(keys), projected(harmless, wv));
  }

  /// x attends to what the cache holds: an encoder's output, or its own positions so far.
  template <tensor X>
  [[nodiscard]] X operator()(const X& x, const cache_for<X>& cache,
                             attention_options<heads_for<X>> options = {}) const {
    const std::int64_t keys = std::min(cache.length(), options.key_count.value_or(cache.length()));
    options.key_count = keys;
    if (options.key_counts.empty()) {
      for (const std::int64_t length : cache.lengths()) options.key_counts.push_back(std::min(length, keys));
    }
    return einsum<"BTHD,HDM->BTM", spec_of<X>>(attention(projected(x, wq), cache.keys(), cache.values(), options),
                                               detail::as_factor<element_of<X>>(wo));
  }

  /// x attends to itself.
  template <tensor X>
  [[nodiscard]] X self(const X& x, const attention_options<heads_for<X>>& options = {}) const {
    cache_for<X> own;
    const X harmless = detail::with_harmless_padding("nn::attention_layer", x, options.padding);
    remember(harmless, own);
    return (*this)(harmless, own, options);
  }

 private:
  template <tensor X>
  static heads_for<X> projected(const X& x, const decltype(wq)& weight) {
    return einsum<"BTM,MHD->BTHD", spec_of<heads_for<X>>>(x, detail::as_factor<element_of<X>>(weight));
  }
};

}  // namespace gshard::nn
