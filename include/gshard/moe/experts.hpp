#pragma once

// The weights of the usual experts. `Experts` splits E, and `Hidden` the hidden width.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "gshard/moe/blocks.hpp"
#include "gshard/nn/feed_forward.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {

namespace moe {

/// In place of the experts' split: every token goes through these, where it is. They are held as one wide block, whose
/// weights have no dimension of experts.
struct shared {};

struct expert_sizes {
  std::int64_t experts = 1;
  std::int64_t model = 0;
  std::int64_t hidden = 0;
};

}  // namespace moe

namespace detail {

template <class T, class Mesh, class Experts, class Rows, class Columns>
struct expert_matrix {
  using type = sharded_tensor<T, Mesh, spec<Experts, Rows, Columns>>;
};
template <class T, class Mesh, class Rows, class Columns>
struct expert_matrix<T, Mesh, moe::shared, Rows, Columns> {
  using type = sharded_tensor<T, Mesh, spec<Rows, Columns>>;
};

/// Normal, with a variance of one over the number of inputs.
template <class W>
W random_matrices(const mesh_of<W>& mesh, const moe::expert_sizes& sizes, bool inward, random::key key) {
  const index_t hidden = W::ndim == 2 ? sizes.experts * sizes.hidden : sizes.hidden;
  dims shape{sizes.experts, inward ? sizes.model : hidden, inward ? hidden : sizes.model};
  const double deviation = 1 / std::sqrt(static_cast<double>(shape[1]));
  if (W::ndim == 2) shape.erase(0);
  return random::normal<element_of<W>, spec_of<W>>(mesh, to_shape<W::ndim>(shape), key) * deviation;
}

}  // namespace detail

namespace moe {

/// relu(x·wi)·wo, as in GShard and Switch Transformer.
template <class T, class Mesh, class Experts, class Hidden = whole>
struct relu_experts {
  typename detail::expert_matrix<T, Mesh, Experts, whole, Hidden>::type wi;  // E M H
  typename detail::expert_matrix<T, Mesh, Experts, Hidden, whole>::type wo;  // E H M

  GSHARD_FIELDS(wi, wo)

  [[nodiscard]] static relu_experts random(const Mesh& mesh, const expert_sizes& sizes, random::key key) {
    const auto [in, out] = random::split<2>(key);
    return {detail::random_matrices<decltype(wi)>(mesh, sizes, true, in),
            detail::random_matrices<decltype(wo)>(mesh, sizes, false, out)};
  }

  template <class X>
    requires(std::same_as<Experts, shared> ? tensor<X> : dispatched<X>)
  [[nodiscard]] auto operator()(X&& x) const {
    using nn::relu_block;  // tokens find their own
    return relu_block(std::forward<X>(x), wi, wo);
  }
};

/// The same with the exact GELU.
template <class T, class Mesh, class Experts, class Hidden = whole>
struct gelu_experts {
  typename detail::expert_matrix<T, Mesh, Experts, whole, Hidden>::type wi;
  typename detail::expert_matrix<T, Mesh, Experts, Hidden, whole>::type wo;

  GSHARD_FIELDS(wi, wo)

  [[nodiscard]] static gelu_experts random(const Mesh& mesh, const expert_sizes& sizes, random::key key) {
    auto drawn = relu_experts<T, Mesh, Experts, Hidden>::random(mesh, sizes, key);
    return {std::move(drawn.wi), std::move(drawn.wo)};
  }

  template <class X>
    requires(std::same_as<Experts, shared> ? tensor<X> : dispatched<X>)
  [[nodiscard]] auto operator()(X&& x) const {
    using nn::gelu_block;
    return gelu_block(std::forward<X>(x), wi, wo);
  }
};

/// (silu(x·gate) ⊙ x·wi)·wo, as in Mixtral and DeepSeek-V3.
template <class T, class Mesh, class Experts, class Hidden = whole>
struct swiglu_experts {
  typename detail::expert_matrix<T, Mesh, Experts, whole, Hidden>::type gate, wi;
  typename detail::expert_matrix<T, Mesh, Experts, Hidden, whole>::type wo;

  GSHARD_FIELDS(gate, wi, wo)

  [[nodiscard]] static swiglu_experts random(const Mesh& mesh, const expert_sizes& sizes, random::key key) {
    auto drawn = relu_experts<T, Mesh, Experts, Hidden>::random(mesh, sizes, key);
    return {detail::random_matrices<decltype(gate)>(mesh, sizes, true, random::fold_in(key, 0)), std::move(drawn.wi),
            std::move(drawn.wo)};
  }

  template <class X>
    requires(std::same_as<Experts, shared> ? tensor<X> : dispatched<X>)
  [[nodiscard]] auto operator()(X&& x) const {
    using nn::swiglu_block;
    return swiglu_block(std::forward<X>(x), gate, wi, wo);
  }
};

}  // namespace moe

}  // namespace gshard
