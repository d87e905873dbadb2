#pragma once

// A decoder-only Transformer with tied embeddings and no biases, in which every second block may have experts.

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "common/mesh.hpp"

namespace lm {

using namespace common;

struct architecture {
  std::int64_t vocabulary = 0;
  std::int64_t context = 64;
  std::int64_t layers = 4;
  std::int64_t heads = 4;
  std::int64_t width = 128;
  std::int64_t experts = 4;  // 0 for a dense model
  double capacity_factor = 1.25;

  GSHARD_FIELDS(vocabulary, context, layers, heads, width, experts, capacity_factor)
};

template <class W>
struct dense_weights {
  tensor<W, fsdp, model> wi;  // M F
  tensor<W, model, fsdp> wo;  // F M

  GSHARD_FIELDS(wi, wo)
};

/// An expert is half as wide as a dense layer, so a token's two cost the same.
template <class W>
struct expert_weights {
  tensor<W, fsdp, whole> router;      // M E
  tensor<W, expert, fsdp, model> wi;  // E M F
  tensor<W, expert, model, fsdp> wo;  // E F M

  GSHARD_FIELDS(router, wi, wo)
};

template <class W>
struct block {
  tensor<W, whole> norm1;
  gs::nn::attention_layer<W, Mesh, model, fsdp> attention;
  tensor<W, whole> norm2;
  std::optional<dense_weights<W>> dense;
  std::optional<expert_weights<W>> moe;

  GSHARD_FIELDS(norm1, attention, norm2, dense, moe)
};

template <class W>
struct transformer {
  tensor<W, model, fsdp> tokens;     // V M
  tensor<W, whole, fsdp> positions;  // T M
  std::vector<block<W>> blocks;
  tensor<W, whole> norm;

  GSHARD_FIELDS(tokens, positions, blocks, norm)
};

/// GPT-2's initialisation, in which the matrices that write to the residual start smaller.
template <class W>
transformer<W> initial_weights(const Mesh& mesh, const architecture& a, gs::random::key key) {
  transformer<W> w;
  std::uint64_t drawn = 0;
  const auto draw = [&]<class X>(X& weight, const gs::shape<X::ndim>& shape, double scale = 1) {
    weight = gs::random::normal<W, gs::spec_of<X>>(mesh, shape, gs::random::fold_in(key, drawn++)) * (0.02 * scale);
  };
  const auto ones = [&] { return gs::full<W, gs::spec<whole>>(mesh, {a.width}, 1); };
  const double residual = 1 / std::sqrt(2 * a.layers);
  draw(w.tokens, {a.vocabulary, a.width});
  draw(w.positions, {a.context, a.width});
  w.norm = ones();
  for (std::int64_t layer = 0; layer < a.layers; ++layer) {
    block<W>& b = w.blocks.emplace_back(block<W>{ones(), {}, ones(), {}, {}});
    for (auto* weight : {&b.attention.wq, &b.attention.wk, &b.attention.wv})
      draw(*weight, {a.width, a.heads, a.width / a.heads});
    draw(b.attention.wo, {a.heads, a.width / a.heads, a.width}, residual);
    if (a.experts > 0 && (a.layers - layer) % 2 == 1) {
      expert_weights<W>& moe = b.moe.emplace();
      draw(moe.router, {a.width, a.experts});
      draw(moe.wi, {a.experts, a.width, 2 * a.width});
      draw(moe.wo, {a.experts, 2 * a.width, a.width}, residual);
    } else {
      dense_weights<W>& dense = b.dense.emplace();
      draw(dense.wi, {a.width, 4 * a.width});
      draw(dense.wo, {4 * a.width, a.width}, residual);
    }
  }
  return w;
}

/// What flows from block to block. T is the type of the activations, and the weights are float or double.
template <class T>
struct stream {
  tensor<T, batch, whole, whole> x;  // B T M
  tensor<gs::accumulator_t<T>> balance_loss;
  std::vector<tensor<std::int64_t, whole>> loads;  // of each layer's experts

  GSHARD_FIELDS(x, balance_loss, loads)
};

/// Each sequence is a group, so routing does not depend on the mesh. The router works in the weights' type.
template <class X, class W, class T = gs::element_of<X>>
X mix_experts(const X& x, const expert_weights<W>& w, const pass& how, stream<T>& totals) {
  const auto route = gs::moe::top2{.capacity_factor = how.capacity_factor}(gs::nn::linear(gs::cast<W>(x), w.router),
                                                                           {.key = how.key_for(2)});
  totals.balance_loss += route.balance_loss();
  totals.loads.push_back(route.loads());
  auto rows = gs::moe::gelu_block(gs::moe::dispatch<expert>(x, route), w.wi, w.wo);
  return gs::all_reduce<model>(gs::moe::combine(std::move(rows), route));
}

template <class T>
stream<T> run_block(stream<T> s, const block<gs::accumulator_t<T>>& w, const pass& how) {
  s.x += gs::nn::dropout(w.attention.self(gs::nn::layer_norm(s.x, w.norm1), {.causal = true}), how.dropout,
                         how.key_for(0));
  const auto x = gs::nn::layer_norm(s.x, w.norm2);
  if (w.moe) s.x += gs::nn::dropout(mix_experts(x, *w.moe, how, s), how.dropout, how.key_for(1));
  if (w.dense) s.x += gs::nn::dropout(gs::nn::gelu_block(x, w.dense->wi, w.dense->wo), how.dropout, how.key_for(1));
  return s;
}

template <class T>
stream<T> run_blocks(const transformer<gs::accumulator_t<T>>& w, const token_ids& ids, const pass& how) {
  const auto places = gs::slice<0>(gs::all_gather<fsdp>(w.positions), 0, ids.shape()[1]);
  stream<T> s{gs::cast<T>(gs::nn::embed(w.tokens, ids) + places),
              gs::zeros<gs::accumulator_t<T>, gs::spec<>>(ids.mesh(), {}),
              {}};
  for (std::size_t layer = 0; layer < w.blocks.size(); ++layer) {
    const pass own = how.part(layer);
    s = how.remat ? gs::remat(&run_block<T>, s, w.blocks[layer], own) : run_block(std::move(s), w.blocks[layer], own);
  }
  s.x = gs::nn::layer_norm(s.x, w.norm);
  return s;
}

template <class X, class W>
auto logits_of(const X& x, const transformer<W>& w) {
  return gs::einsum<"BTM,VM->BTV", gs::spec<batch, whole, model>>(x, gs::cast<gs::element_of<X>>(w.tokens));
}

/// The loss of predicting each token from those before it. A negative token is padding.
template <class T, class W = gs::accumulator_t<T>>
measured_loss<W, Mesh> loss_of(const transformer<W>& w, const token_ids& text, const pass& how) {
  constexpr double balance_weight = 0.01;
  const std::int64_t length = text.shape()[1];
  const stream<T> s = run_blocks<T>(w, gs::slice<1>(text, 0, length - 1), how);
  const auto cross_entropy = gs::nn::cross_entropy(logits_of(s.x, w), gs::slice<1>(text, 1, length));
  return {cross_entropy + balance_weight * s.balance_loss, {cross_entropy, s.loads}};
}

}  // namespace lm
