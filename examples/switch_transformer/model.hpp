#pragma once

// Switch Transformer: T5 with top-1 experts in every second block. Sublayers are pre-norm and residual, with no biases.
// B counts sequences, S and T their tokens, M is the model's width, F the hidden width, H the heads and E the experts.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/encoder_decoder.hpp"
#include "switch_transformer/architecture.hpp"

namespace t5 {

using namespace common;

template <class W>
struct rms_norm {
  tensor<W, whole> scale;
  double epsilon = 0;

  GSHARD_FIELDS(scale, epsilon)

  template <class X>
  X operator()(const X& x) const {
    return nn::rms_norm(x, scale, epsilon);
  }
};

template <class W>
struct attention_sublayer {
  rms_norm<W> norm;
  attention<W> heads;

  GSHARD_FIELDS(norm, heads)
};

template <class W>
struct dense_weights {
  std::optional<tensor<W, fsdp, model>> gate;
  tensor<W, fsdp, model> wi;  // M F
  tensor<W, model, fsdp> wo;  // F M

  GSHARD_FIELDS(gate, wi, wo)
};

template <class W>
struct expert_weights {
  tensor<W, whole, whole> router;     // M E
  tensor<W, expert, fsdp, model> wi;  // E M F
  tensor<W, expert, model, fsdp> wo;  // E F M

  GSHARD_FIELDS(router, wi, wo)
};

template <class W>
struct block {
  attention_sublayer<W> self;
  std::optional<attention_sublayer<W>> cross;  // in the decoder
  rms_norm<W> norm;
  std::optional<dense_weights<W>> dense;
  std::optional<expert_weights<W>> moe;

  GSHARD_FIELDS(self, cross, norm, dense, moe)
};

template <class W>
struct stack {
  tensor<W, model, whole> position_bias;  // H buckets, for all its blocks
  std::vector<block<W>> blocks;
  rms_norm<W> norm;
  std::optional<tensor<W, model, fsdp>> embeddings;  // V M, unless the shared ones serve

  GSHARD_FIELDS(position_bias, blocks, norm, embeddings)
};

template <class W>
struct transformer {
  tensor<W, model, fsdp> embeddings;             // V M
  std::optional<tensor<W, model, fsdp>> output;  // V M, unless the embeddings serve
  stack<W> encoder;
  stack<W> decoder;
  conventions rules;

  GSHARD_FIELDS(embeddings, output, encoder, decoder, rules)
};

template <class T>
using stream = sentence_stream<T>;
template <class T>
using position_bias = tensor<gs::accumulator_t<T>, model, whole, whole>;

/// ReLU experts, with the paper's expert dropout on their hidden units.
template <class W>
struct dropping_experts {
  const expert_weights<W>* w;
  double rate;
  optional_key key;

  template <gs::moe::dispatched X>
  auto operator()(X rows) const {
    if (!key || rate == 0) return gs::moe::relu_block(std::move(rows), w->wi, w->wo);
    const auto for_use = [](const auto& weight) { return gs::cast<gs::element_of<X>>(gs::all_gather<fsdp>(weight)); };
    return gs::moe::grouped_matmul(gs::moe::dropout(gs::relu(gs::moe::grouped_matmul(rows, for_use(w->wi))), rate, key),
                                   for_use(w->wo));
  }
};

/// The layer routes in float whatever T is, and jitters the router's input when it has a key.
template <class T, class W>
void run_feed_forward(stream<T>& s, const block<W>& w, const pass& how) {
  const auto x = w.norm(s.x);
  if (w.moe) {
    using mixture = gs::moe::layer<W, Mesh, expert, gs::moe::top1, dropping_experts<W>>;
    s.add_mixture(mixture({}, w.moe->router, {&*w.moe, how.expert_dropout, how.key_for(2)}), x, how);
  }
  if (!w.dense) return;
  auto hidden = nn::linear(x, w.dense->wi);
  hidden =
      w.dense->gate ? gs::gelu_tanh(nn::linear(x, *w.dense->gate)) * std::move(hidden) : gs::relu(std::move(hidden));
  s.add(nn::linear<gs::spec<batch, whole, whole>>(hidden, w.dense->wo), how, 0);
}

/// T5's scores have no 1/√D.
template <class T, class W>
void run_block(stream<T>& s, const block<W>& w, decoder_memory<T>& memory, const padding_flags& source_padding,
               seen_keys<T> seen, const pass& how) {
  seen.scale = 1;
  const auto x = w.self.norm(s.x);
  w.self.heads.remember(x, memory.target);
  s.add(w.self.heads(x, memory.target, seen), how, 0);
  if (w.cross)
    s.add(w.cross->heads(w.cross->norm(s.x), memory.source, {.padding = source_padding, .scale = 1}), how, 1);
  run_feed_forward(s, w, how.part(2));
}

/// On all of a sequence's positions at once. The encoder has no `source`.
template <class T>
stream<T> run_whole_block(stream<T> s, const block<gs::accumulator_t<T>>& w, const position_bias<T>& bias,
                          const std::optional<activations<T>>& source, const padding_flags& source_padding,
                          const pass& how) {
  decoder_memory<T> memory;
  seen_keys<T> seen{.causal = source.has_value(), .bias = bias};
  if (w.cross && source) w.cross->heads.remember(*source, memory.source);
  if (!source) seen.padding = source_padding;
  run_block(s, w, memory, source_padding, seen, how);
  return s;
}

template <class T, class W>
stream<T> embedded(const transformer<W>& w, const stack<W>& own, const token_ids& ids, std::int64_t groups,
                   const pass& how) {
  return stream<T>::start(gs::cast<T>(nn::embed(own.embeddings.value_or(w.embeddings), ids)), ids, groups, how);
}

/// The decoder if there is a source, and else the encoder. The experts' loads and losses add to the source's.
/// Outside training, each sequence must be a group, since the model's capacity is for one.
template <class T, class W>
stream<T> run_stack(const transformer<W>& w, const token_ids& ids, const stream<T>* source, std::int64_t groups,
                    const pass& how) {
  const stack<W>& own = source ? w.decoder : w.encoder;
  const std::int64_t length = ids.shape()[1];
  const position_bias<T> bias =
      nn::relative_bias(own.position_bias, length, length, {source == nullptr, w.rules.max_distance});
  stream<T> s = embedded<T>(w, own, ids, groups, how);
  const padding_flags padding = source ? source->padding : s.padding;
  std::optional<activations<T>> encoded;
  if (source) {
    encoded = source->x;
    s.balance_loss = source->balance_loss;
    s.loads = source->loads;
  }
  for (std::uint64_t number = 0; const block<W>& b : own.blocks) {
    pass part = how.part(++number);
    if (!how.key) part.capacity = w.rules.expert_capacity.value;
    s = how.remat ? gs::remat(&run_whole_block<T>, s, b, bias, encoded, padding, part)
                  : run_whole_block(std::move(s), b, bias, encoded, padding, part);
  }
  s.x = own.norm(s.x);
  return s;
}

template <class T, class W>
tensor<T, batch, whole, model> logits_of(activations<T> x, const transformer<W>& w) {
  if (w.rules.scales_output) x /= std::sqrt(w.embeddings.shape()[1]);
  return gs::einsum<"BTM,VM->BTV", gs::spec<batch, whole, model>>(x, gs::cast<T>(w.output.value_or(w.embeddings)));
}

/// The decoder's output at each token of the targets, which it has seen only up to there. Both are padded with -1.
template <class T, class W>
stream<T> forward(const transformer<W>& w, const token_ids& source, const token_ids& targets, std::int64_t groups,
                  const pass& how) {
  const stream<T> encoded = run_stack<T, W>(w, source, nullptr, groups, how.part(0));
  const token_ids before = gs::pad<1>(gs::slice<1>(targets, 0, targets.shape()[1] - 1), 1, 0, w.rules.start);
  return run_stack<T>(w, gs::where(targets < 0, -1, before), &encoded, groups, how.part(1));
}

/// Each row is an input of this length, and then its target.
template <class T, class W>
measured_loss<W, Mesh> loss_of(const transformer<W>& w, const token_ids& rows, std::int64_t inputs, std::int64_t groups,
                               const pass& how) {
  constexpr double balance_weight = 0.01;
  const token_ids targets = gs::slice<1>(rows, inputs, rows.shape()[1]);
  const stream<T> s = forward<T>(w, gs::slice<1>(rows, 0, inputs), targets, groups, how);
  const auto cross_entropy = nn::cross_entropy(logits_of(s.x, w), targets);
  return {cross_entropy + balance_weight * s.balance_loss, {cross_entropy, s.loads}};
}

}  // namespace t5
