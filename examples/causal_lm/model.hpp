#pragma once

// A pre-norm decoder with RMS norms, grouped-query attention, RoPE, and SwiGLU blocks or experts. What only some
// families have is optional. B counts sequences and T their tokens. M is the model's width, H the heads, D a head's
// width, E the experts, F a hidden width and V the vocabulary.

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "causal_lm/architecture.hpp"
#include "causal_lm/mesh.hpp"

namespace causal_lm {

template <class T>
using activations = tensor<T, batch, whole, whole>;
template <class T>
using heads = tensor<T, batch, whole, by_feature, whole>;
template <class T>
using logits = tensor<T, batch, whole, by_feature>;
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
  token_ids tokens;
  tensor<std::int64_t, batch, whole> positions;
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
      gs::reshape<gs::spec<batch, whole, by_feature>>(y, {B, length, H * D}), w.output);
  return w.output_bias ? std::move(out) + *w.output_bias : out;
}

template <class T>
activations<T> feed_forward(const activations<T>& x, const block<T>& w, const model_input& in) {
  activations<T> y;
  if (w.moe) y = (*w.moe)(x, {.padding = in.tokens < 0}).y;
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
activations<T> embedded(const transformer<T>& w, const architecture& a, const token_ids& tokens) {
  return nn::embed(w.embeddings, tokens) * a.embedding_multiplier;
}

template <class T>
logits<T> logits_of(const activations<T>& x, const transformer<T>& w, const architecture& a) {
  return gs::einsum<"BTM,VM->BTV", gs::spec_of<logits<T>>>(nn::rms_norm(x, w.norm, a.blocks.back().epsilon),
                                                           w.head.value_or(w.embeddings)) /
         a.logits_divisor;
}

/// What follows each token of whole sequences.
template <class T>
logits<T> forward(const transformer<T>& w, const architecture& a, const token_ids& tokens, bool remat = false) {
  const model_input in{tokens, gs::iota<std::int64_t, gs::spec<batch, whole>, 1>(tokens.mesh(), tokens.shape()),
                       a.rope};
  activations<T> x = embedded(w, a, tokens);
  const auto [B, length] = tokens.shape();
  x = gs::where(gs::reshape<gs::spec<batch, whole, whole>>(tokens == a.padding_token, {B, length, 1}),
                gs::stop_gradient(x), x);
  const auto alone = [](const auto&... arguments) { return run_block<T>(arguments..., nullptr); };
  for (std::size_t i = 0; i < w.blocks.size(); ++i)
    x = remat ? gs::remat(alone, x, w.blocks[i], a.blocks[i], in) : alone(x, w.blocks[i], a.blocks[i], in);
  return logits_of(x, w, a);
}

/// The step of nn::generate. Its caches have room for so many positions before they grow.
template <class T>
auto decoder_for(const transformer<T>& w, const architecture& a, std::int64_t room) {
  return [&w, &a, room,
          caches = std::vector<cache<T>>(w.blocks.size())](const nn::generate_step<Mesh, batch>& now) mutable {
    const model_input in{now.tokens, now.positions, a.rope};
    activations<T> x = embedded(w, a, now.tokens);
    for (std::size_t i = 0; i < caches.size(); ++i) {
      caches[i].reserve(room);
      caches[i].truncate(now.lengths);
      x = run_block(std::move(x), w.blocks[i], a.blocks[i], in, &caches[i]);
    }
    return logits_of(gs::slice<1>(x, x.shape()[1] - 1, x.shape()[1]), w, a);
  };
}

}  // namespace causal_lm
