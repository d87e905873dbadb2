#pragma once

// PaLM: a decoder of parallel blocks, y = x + MLP(norm(x)) + attention(norm(x)), with SwiGLU, one key head and one
// value head, RoPE, shared embeddings and no biases. B counts sequences and T their tokens. M is the model's width, F
// the hidden width, H the heads and D a head's width.

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/pass.hpp"

namespace palm {

namespace gs = gshard;
namespace nn = gs::nn;
using common::pass;
using gs::whole;

// Every weight is split over `data` and `model`, and gathered over `data` for use. No weight names `pod`, so each pod
// has the whole model, and its ranks sum only their own shards of a gradient with the other pod's.
struct pod : gs::axis<"pod"> {};
struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<pod, data, model>;
using batch = gs::axes<pod, data>;

template <class T, class... Splits>
using tensor = gs::sharded_tensor<T, Mesh, gs::spec<Splits...>>;
using token_ids = tensor<std::int32_t, batch, whole>;
using positions = tensor<std::int64_t, whole>;

struct architecture {
  std::int64_t vocabulary = 8192;
  std::int64_t layers = 5;
  std::int64_t width = 768;
  std::int64_t heads = 6;
  std::int64_t head_width = 128;

  GSHARD_FIELDS(vocabulary, layers, width, heads, head_width)
  friend bool operator==(const architecture&, const architecture&) = default;
};

inline constexpr architecture largest_model{256000, 118, 18432, 48, 256};

template <class W>
using norm_weights = tensor<W, gs::axes<model, data>>;

template <class W>
struct block {
  norm_weights<W> norm;
  tensor<W, data, model, whole> wq;      // M H D
  tensor<W, data, whole, model> wk, wv;  // M 1 D
  tensor<W, model, whole, data> wo;      // H D M
  tensor<W, data, model> gate, up;       // M F
  tensor<W, model, data> down;           // F M

  GSHARD_FIELDS(norm, wq, wk, wv, wo, gate, up, down)
};

template <class W>
struct transformer {
  tensor<W, model, data> embeddings;  // V M
  std::vector<block<W>> blocks;
  norm_weights<W> norm;

  GSHARD_FIELDS(embeddings, blocks, norm)
};

/// Each matrix is normal, with a variance of one over its inputs. An embedding has one input.
template <class W>
transformer<W> initial_weights(const Mesh& mesh, const architecture& a, gs::random::key key) {
  std::uint64_t drawn = 0;
  const auto draw = [&]<class X>(X& weight, const gs::shape<X::ndim>& shape, std::int64_t inputs) {
    weight = gs::random::normal<W, gs::spec_of<X>>(mesh, shape, gs::random::fold_in(key, drawn++)) / std::sqrt(inputs);
  };
  const auto ones = [&] { return gs::full<W, gs::spec_of<norm_weights<W>>>(mesh, {a.width}, 1); };
  transformer<W> w{{}, std::vector<block<W>>(static_cast<std::size_t>(a.layers)), ones()};
  draw(w.embeddings, {a.vocabulary, a.width}, 1);
  for (block<W>& b : w.blocks) {
    b.norm = ones();
    draw(b.wq, {a.width, a.heads, a.head_width}, a.width);
    for (auto* weight : {&b.wk, &b.wv}) draw(*weight, {a.width, 1, a.head_width}, a.width);
    draw(b.wo, {a.heads, a.head_width, a.width}, a.heads * a.head_width);
    for (auto* weight : {&b.gate, &b.up}) draw(*weight, {a.width, 4 * a.width}, a.width);
    draw(b.down, {4 * a.width, a.width}, 4 * a.width);
  }
  return w;
}

/// Between blocks, M is split too. T is the type of the activations, and the weights are float or double.
template <class T>
using residual = tensor<T, batch, whole, model>;
template <class T>
using cache = nn::kv_cache<tensor<T, batch, whole, whole, whole>>;

template <class T, class W>
tensor<T, batch, whole, whole> normed(const residual<T>& x, const norm_weights<W>& scale) {
  return gs::all_gather<model>(nn::layer_norm(x, gs::all_gather<data>(scale)));
}

/// `at` has the positions of x, which follow those in the cache. The two branches share one norm and one
/// reduce-scatter.
template <class T, class W>
residual<T> run_block(const residual<T>& x, const block<W>& w, const positions& at, cache<T>& seen, const pass& how) {
  using addends = gs::partial<gs::spec<batch, whole, whole>, model>;
  const auto h = normed(x, w.norm);
  const auto q = gs::einsum<"BTM,MHD->BTHD", gs::spec<batch, whole, model, whole>>(h, gs::cast<T>(w.wq));
  const auto k = gs::einsum<"BTM,MHD->BTHD", gs::spec<batch, whole, whole, whole>>(h, gs::cast<T>(w.wk));
  const auto v = gs::einsum<"BTM,MHD->BTHD", gs::spec<batch, whole, whole, whole>>(h, gs::cast<T>(w.wv));
  seen.append(nn::rotary(k, at), v);
  const auto heads =
      nn::attention(nn::rotary(q, at), seen.keys(), seen.values(), {.causal = true, .key_count = seen.length()});
  auto y = gs::einsum<"BTHD,HDM->BTM", addends>(heads, gs::cast<T>(w.wo));
  auto gated = gs::silu(nn::linear(h, w.gate));
  y += nn::linear<addends>(std::move(gated) * nn::linear(h, w.up), w.down);
  return x + nn::dropout(gs::reduce_scatter<2, model>(std::move(y)), how.dropout, how.key);
}

template <class T>
residual<T> run_block_alone(const residual<T>& x, const block<gs::accumulator_t<T>>& w, const positions& at,
                            const pass& how) {
  cache<T> own;
  return run_block(x, w, at, own, how);
}

template <class T, class W>
residual<T> embedded(const transformer<W>& w, const token_ids& ids) {
  return gs::split<2, model>(gs::cast<T>(nn::embed(w.embeddings, ids)));
}

template <class T, class W>
tensor<T, batch, whole, model> logits_of(const residual<T>& x, const transformer<W>& w) {
  return gs::einsum<"BTM,VM->BTV", gs::spec<batch, whole, model>>(normed(x, w.norm) / std::sqrt(w.norm.size()),
                                                                  gs::cast<T>(w.embeddings));
}

template <class T, class W>
tensor<T, batch, whole, model> forward(const transformer<W>& w, const token_ids& ids, const pass& how) {
  const positions at = gs::iota<std::int64_t, gs::spec<whole>>(ids.mesh(), {ids.shape()[1]});
  residual<T> x = embedded<T>(w, ids);
  for (std::uint64_t number = 0; const block<W>& b : w.blocks) {
    const pass own = how.part(number++);
    x = how.remat ? gs::remat(&run_block_alone<T>, x, b, at, own) : run_block_alone(x, b, at, own);
  }
  return logits_of(x, w);
}

/// The loss of predicting each token from those before it, with the z-loss in training. A negative token is padding.
template <class T, class W>
common::measured_loss<W, Mesh> loss_of(const transformer<W>& w, const token_ids& text, const pass& how) {
  const std::int64_t length = text.shape()[1];
  const auto loss = nn::cross_entropy(forward<T>(w, gs::slice<1>(text, 0, length - 1), how),
                                      gs::slice<1>(text, 1, length), {.z_loss = how.key ? 1e-4 : 0});
  return {loss, {loss, {}}};
}

/// Takes a sequence a piece at a time, and keeps each block's keys and values.
template <class T, class W = gs::accumulator_t<T>>
class decoder {
 public:
  explicit decoder(const transformer<W>& weights) : w_(&weights), caches_(weights.blocks.size()) {}

  [[nodiscard]] std::int64_t length() const { return caches_.front().length(); }

  /// The logits [B, 1, V] of what follows these tokens.
  tensor<T, batch, whole, model> operator()(const token_ids& ids) {
    const std::int64_t count = ids.shape()[1];
    const positions at = gs::iota<std::int64_t, gs::spec<whole>>(ids.mesh(), {count}) + length();
    residual<T> x = embedded<T>(*w_, ids);
    for (std::size_t i = 0; i < caches_.size(); ++i) x = run_block(x, w_->blocks[i], at, caches_[i], {});
    return logits_of(gs::slice<1>(x, count - 1, count), *w_);
  }

 private:
  const transformer<W>* w_;
  std::vector<cache<T>> caches_;
};

}  // namespace palm
