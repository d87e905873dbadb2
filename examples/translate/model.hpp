#pragma once

// GShard's translation model: an encoder-decoder Transformer in which every second feed-forward layer is a mixture of
// experts. Sublayers are pre-norm and residual. B counts sentences, S and T their tokens, and M is the model's width.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/encoder_decoder.hpp"

namespace translate {

using namespace common;

struct architecture {
  std::int64_t source_vocabulary = 8000;
  std::int64_t target_vocabulary = 4000;
  std::int64_t layers = 6;  // half in the encoder, and half in the decoder
  std::int64_t width = 256;
  std::int64_t heads = 4;
  std::int64_t head_width = 64;
  std::int64_t hidden = 512;
  std::int64_t experts = 8;  // 0 for a dense model

  GSHARD_FIELDS(source_vocabulary, target_vocabulary, layers, width, heads, head_width, hidden, experts)
};

template <class W>
using norm_weights = tensor<W, whole>;

template <class W>
struct feed_forward {
  using mixture = gs::moe::layer<W, Mesh, expert, gs::moe::top2, gs::moe::relu_experts<W, Mesh, expert, model>>;

  struct dense_weights {
    tensor<W, fsdp, model> wi;  // M H
    tensor<W, model, fsdp> wo;  // H M

    GSHARD_FIELDS(wi, wo)
  };

  norm_weights<W> norm;
  std::optional<dense_weights> dense;
  std::optional<mixture> moe;

  GSHARD_FIELDS(norm, dense, moe)
};

template <class W>
struct encoder_layer {
  norm_weights<W> norm;
  attention<W> self_attention;
  feed_forward<W> ffn;

  GSHARD_FIELDS(norm, self_attention, ffn)
};

template <class W>
struct decoder_layer {
  norm_weights<W> norm;
  attention<W> self_attention;
  norm_weights<W> cross_norm;
  attention<W> cross_attention;
  feed_forward<W> ffn;

  GSHARD_FIELDS(norm, self_attention, cross_norm, cross_attention, ffn)
};

template <class W, class Layer>
struct stack {
  tensor<W, model, fsdp> embeddings;  // V M; the decoder's make its logits too
  std::vector<Layer> layers;
  norm_weights<W> norm;

  GSHARD_FIELDS(embeddings, layers, norm)
};

template <class W>
struct transformer {
  stack<W, encoder_layer<W>> encoder;
  stack<W, decoder_layer<W>> decoder;

  GSHARD_FIELDS(encoder, decoder)
};

template <class T>
using stream = sentence_stream<T>;

/// `positions` is [T, M], or [1, M] for tokens that share one.
template <class T, class W>
stream<T> embedded(const tensor<W, model, fsdp>& table, const token_ids& ids, const tensor<W, whole, whole>& positions,
                   std::int64_t groups, const pass& how) {
  return stream<T>::start(gs::cast<T>(nn::embed(table, ids) * std::sqrt(table.shape()[1]) + positions), ids, groups,
                          how);
}

template <class T, class W>
void run_feed_forward(stream<T>& s, const feed_forward<W>& w, const pass& how) {
  const auto x = nn::layer_norm(s.x, w.norm);
  if (w.dense) s.add(nn::relu_block(x, w.dense->wi, w.dense->wo), how, 0);
  if (w.moe) s.add_mixture(*w.moe, x, how);
}

template <class T>
stream<T> run_encoder_layer(stream<T> s, const encoder_layer<gs::accumulator_t<T>>& w, const pass& how) {
  s.add(w.self_attention.self(nn::layer_norm(s.x, w.norm), {.padding = s.padding}), how, 0);
  run_feed_forward(s, w.ffn, how.part(1));
  return s;
}

template <class T, class W>
void run_decoder_layer(stream<T>& s, const decoder_layer<W>& w, decoder_memory<T>& memory,
                       const padding_flags& source_padding, const seen_keys<T>& seen, const pass& how) {
  const auto x = nn::layer_norm(s.x, w.norm);
  w.self_attention.remember(x, memory.target);
  s.add(w.self_attention(x, memory.target, seen), how, 0);
  s.add(w.cross_attention(nn::layer_norm(s.x, w.cross_norm), memory.source, {.padding = source_padding}), how, 1);
  run_feed_forward(s, w.ffn, how.part(2));
}

/// On all of a target's positions at once.
template <class T>
stream<T> teach_decoder_layer(stream<T> s, const decoder_layer<gs::accumulator_t<T>>& w, const activations<T>& encoded,
                              const padding_flags& source_padding, const pass& how) {
  decoder_memory<T> memory;
  w.cross_attention.remember(encoded, memory.source);
  run_decoder_layer(s, w, memory, source_padding, {.causal = true}, how);
  return s;
}

template <class W>
tensor<W, whole, whole> positions_for(const transformer<W>& w, std::int64_t first, std::int64_t count) {
  return nn::sinusoidal_positions<W>(w.encoder.norm.mesh(), first, count, w.encoder.norm.size());
}

template <class T, class W>
stream<T> encode(const transformer<W>& w, const token_ids& source, std::int64_t groups, const pass& how) {
  stream<T> s = embedded<T>(w.encoder.embeddings, source, positions_for(w, 0, source.shape()[1]), groups, how);
  for (std::uint64_t number = 0; const auto& layer : w.encoder.layers) {
    const pass own = how.part(++number);
    s = how.remat ? gs::remat(&run_encoder_layer<T>, s, layer, own) : run_encoder_layer(std::move(s), layer, own);
  }
  s.x = nn::layer_norm(s.x, w.encoder.norm);
  return s;
}

template <class T, class W>
tensor<T, batch, whole, model> logits_of(const activations<T>& x, const transformer<W>& w) {
  return gs::einsum<"BTM,VM->BTV", gs::spec<batch, whole, model>>(nn::layer_norm(x, w.decoder.norm),
                                                                  gs::cast<T>(w.decoder.embeddings));
}

/// Sources [B, S] and targets [B, 1 + T], padded with -1. A target has its start and its end.
struct sentence_batch {
  token_ids source;
  token_ids target;
  std::int64_t groups;  // divides B
};

/// The mean loss of predicting each target token from its source and the tokens before it.
template <class T, class W>
measured_loss<W, Mesh> loss_of(const transformer<W>& w, const sentence_batch& given, double label_smoothing,
                               const pass& how) {
  constexpr double balance_weight = 0.01;
  const std::int64_t length = given.target.shape()[1] - 1;
  const token_ids labels = gs::slice<1>(given.target, 1, length + 1);
  const token_ids inputs = gs::where(labels < 0, -1, gs::slice<1>(given.target, 0, length));
  const stream<T> encoded = encode<T>(w, given.source, given.groups, how.part(0));
  stream<T> s = embedded<T>(w.decoder.embeddings, inputs, positions_for(w, 0, length), given.groups, how.part(1));
  s.balance_loss = encoded.balance_loss;
  s.loads = encoded.loads;
  for (std::uint64_t number = 1; const auto& layer : w.decoder.layers) {
    const pass own = how.part(++number);
    s = how.remat ? gs::remat(&teach_decoder_layer<T>, s, layer, encoded.x, encoded.padding, own)
                  : teach_decoder_layer(std::move(s), layer, encoded.x, encoded.padding, own);
  }
  const auto cross_entropy = nn::cross_entropy(logits_of(s.x, w), labels, {.label_smoothing = label_smoothing});
  return {cross_entropy + balance_weight * s.balance_loss, {cross_entropy, s.loads}};
}

}  // namespace translate
