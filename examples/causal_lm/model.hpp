#pragma once

// A pre-norm decoder with RMS norms, grouped-query attention, RoPE, and SwiGLU blocks or experts. What only some
// families have is optional. B counts sequences and T their tokens. M is the model's width, H the heads, D a head's
// width, E the experts, F a hidden width and V the vocabulary.

#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "causal_lm/architecture.hpp"
#include "causal_lm/mesh.hpp"

namespace causal_lm {

template <class T>
using activations = tensor<T, batch, sequence, whole>;
template <class T>
using heads = tensor<T, batch, sequence, by_feature, whole>;
template <class T>
using logits = tensor<T, batch, sequence, by_feature>;
template <class T, class... Splits>
using matrix = nn::adaptable<tensor<T, Splits...>>;

/// To queries, keys or values.
template <class T>
struct projection {
  matrix<T, fsdp, by_feature> weights;  // M HD
  std::optional<tensor<T, by_feature>> bias;
  std::optional<tensor<T, whole>> norm;

  GSHARD_FIELDS(weights, bias, norm)

  heads<T> operator()(const activations<T>& x, const block_rules& rules) const {
    auto y = nn::linear(x, weights);
    if (bias) y = std::move(y) + *bias;
    if (norm && rules.normalizes == qk_norm::across_heads) y = nn::rms_norm(y, *norm, rules.epsilon);
    if (rules.clip) y = gs::minimum(gs::maximum(std::move(y), -*rules.clip), *rules.clip);
    const auto [B, length, HD] = y.shape();
    const auto split = gs::reshape<gs::spec_of<heads<T>>>(y, {B, length, HD / rules.head_width, rules.head_width});
    return norm && rules.normalizes == qk_norm::of_each_head ? nn::rms_norm(split, *norm, rules.epsilon) : split;
  }
};

/// One block, or with `Experts` one for each expert.
template <class T, class Hidden, class... Experts>
struct swiglu {
  matrix<T, Experts..., fsdp, Hidden> gate, up;  // M F
  matrix<T, Experts..., Hidden, fsdp> down;      // F M

  GSHARD_FIELDS(gate, up, down)

  template <class X>
  auto operator()(X&& x) const {
    using nn::swiglu_block;  // dispatched tokens find their own
    return swiglu_block(std::forward<X>(x), gate, up, down);
  }
};

template <class T>
using dense_block = swiglu<T, by_feature>;
template <class T>
using expert_blocks = swiglu<T, model, by_expert>;

template <class T>
struct block {
  tensor<T, whole> attention_norm;
  projection<T> q, k, v;
  matrix<T, by_feature, fsdp> output;  // HD M
  std::optional<tensor<T, whole>> output_bias;
  tensor<T, whole> feed_forward_norm;
  std::optional<gs::moe::layer<T, Mesh, by_expert, gs::moe::top_k, expert_blocks<T>>> moe;
  std::optional<dense_block<T>> dense;                 // beside experts, it is the shared one
  std::optional<tensor<T, whole, whole>> shared_gate;  // M 1

  GSHARD_FIELDS(attention_norm, q, k, v, output, output_bias, feed_forward_norm, moe, dense, shared_gate)
};

template <class T>
struct transformer {
  tensor<T, by_feature, fsdp> embeddings;  // V M
  std::vector<block<T>> blocks;
  tensor<T, whole> norm;
  std::optional<tensor<T, by_feature, fsdp>> head;  // unless it is tied

  GSHARD_FIELDS(embeddings, blocks, norm, head)
};

/// Calls visit(matrix) for attention's projections, and perhaps for the matrices of the experts and the dense blocks.
template <class T, class Visit>
void each_matrix(transformer<T>& w, bool feed_forward_too, const Visit& visit) {
  const auto visit_block = [&](auto& feed_forward) {
    visit(feed_forward.gate);
    visit(feed_forward.up);
    visit(feed_forward.down);
  };
  for (block<T>& b : w.blocks) {
    for (projection<T>* to_heads : {&b.q, &b.k, &b.v}) visit(to_heads->weights);
    visit(b.output);
    if (auto& moe = b.moe; moe && feed_forward_too) visit_block(moe->experts);
    if (auto& dense = b.dense; dense && feed_forward_too) visit_block(*dense);
  }
}

/// A negative token is padding.
struct model_input {
  tensor<std::int32_t, batch, sequence> tokens;
  tensor<std::int64_t, batch, sequence> positions;
  nn::rope rope;

  GSHARD_FIELDS(tokens, positions, rope)
};

template <class T>
using cache = nn::kv_cache<heads<T>>;

template <class T>
activations<T> attend(const activations<T>& x, const block<T>& w, const block_rules& rules, const model_input& in,
                      cache<T>& seen) {
  seen.append(nn::rotary(w.k(x, rules), in.positions, in.rope), w.v(x, rules));
  const heads<T> y = nn::attention(
      nn::rotary(w.q(x, rules), in.positions, in.rope), seen.keys(), seen.values(),
      {.causal = true, .scale = rules.attention_multiplier, .key_counts = seen.lengths(), .window = rules.window});
  const auto [B, length, H, D] = y.shape();
  auto out = nn::linear<gs::spec_of<activations<T>>>(
      gs::reshape<gs::spec<batch, sequence, by_feature>>(y, {B, length, H * D}), w.output);
  return w.output_bias ? std::move(out) + *w.output_bias : out;
}

/// No token is dropped, so it does not matter how they are grouped. Each rank's part of a sequence is a group.
template <class T, class Layer>
activations<T> through_experts(const activations<T>& x, const Layer& moe, const model_input& in) {
  using groups = gs::axes<common::data, fsdp, common::expert, sequence>;
  const auto [B, length, M] = x.shape();
  const std::int64_t parts = std::gcd(length, x.mesh().template size<sequence>());
  const auto padding = gs::reshape<gs::spec<groups, whole>>(in.tokens < 0, {B * parts, length / parts});
  const auto y =
      moe(gs::reshape<gs::spec<groups, whole, whole>>(x, {B * parts, length / parts, M}), {.padding = padding}).y;
  return gs::reshape<gs::spec_of<activations<T>>>(y, x.shape());
}

template <class T>
activations<T> feed_forward(const activations<T>& x, const block<T>& w, const model_input& in) {
  activations<T> y;
  if (w.moe) y = through_experts<T>(x, *w.moe, in);
  if (w.dense && w.shared_gate) return std::move(y) + (*w.dense)(x)*gs::sigmoid(nn::linear(x, *w.shared_gate));
  return w.dense ? (*w.dense)(x) : y;
}

/// With no cache, the tokens are all that there is.
template <class T>
activations<T> run_block(activations<T> x, const block<T>& w, const block_rules& rules, const model_input& in,
                         cache<T>* seen) {
  cache<T> own;
  const auto add = [&](activations<T> y) { x = std::move(y) * rules.residual_multiplier + x; };
  add(attend(nn::rms_norm(x, w.attention_norm, rules.epsilon), w, rules, in, seen != nullptr ? *seen : own));
  add(feed_forward(nn::rms_norm(x, w.feed_forward_norm, rules.epsilon), w, in));
  return x;
}

template <class T>
activations<T> embedded(const transformer<T>& w, const architecture& a,
                        const tensor<std::int32_t, batch, sequence>& tokens) {
  return nn::embed(w.embeddings, tokens) * a.embedding_multiplier;
}

template <class T>
logits<T> logits_of(const activations<T>& x, const transformer<T>& w, const architecture& a) {
  return gs::einsum<"BTM,VM->BTV", gs::spec_of<logits<T>>>(nn::rms_norm(x, w.norm, a.blocks.back().epsilon),
                                                           w.head.value_or(w.embeddings)) /
         a.logits_divisor;
}

/// The step of nn::generate. Its caches have room for so many positions before they grow.
template <class T>
auto decoder_for(const transformer<T>& w, const architecture& a, std::int64_t room) {
  return [&w, &a, room,
          caches = std::vector<cache<T>>(w.blocks.size())](const nn::generate_step<Mesh, batch>& now) mutable {
    const model_input in{gs::shard<by_token>(now.tokens), gs::shard<by_token>(now.positions), a.rope};
    activations<T> x = embedded(w, a, in.tokens);
    for (std::size_t i = 0; i < caches.size(); ++i) {
      caches[i].reserve(room);
      caches[i].truncate(now.lengths);
      x = run_block(std::move(x), w.blocks[i], a.blocks[i], in, &caches[i]);
    }
    return gs::shard<gs::spec<batch, whole, by_feature>>(
        logits_of(gs::slice<1>(x, x.shape()[1] - 1, x.shape()[1]), w, a));
  };
}

}  // namespace causal_lm
