#pragma once

// What the encoder-decoder models share. T is the type of the activations, and the weights are float or double.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/mesh.hpp"

namespace common {

template <class W>
using attention = nn::attention_layer<W, Mesh, model, fsdp>;
template <class T>
using activations = tensor<T, batch, whole, whole>;
template <class T>
using seen_keys = nn::attention_options<tensor<T, batch, whole, model, whole>>;
using padding_flags = tensor<bool, batch, whole>;

/// What one decoder layer attends to.
template <class T>
struct decoder_memory {
  using cache = typename attention<gs::accumulator_t<T>>::template cache_for<activations<T>>;

  cache source;
  cache target;
};

/// What flows from layer to layer.
template <class T>
struct sentence_stream {
  activations<T> x;
  padding_flags padding;
  std::int64_t groups;  // of whole sentences, each routed by itself
  tensor<gs::accumulator_t<T>> balance_loss;
  std::vector<tensor<std::int64_t, whole>> loads;

  GSHARD_FIELDS(x, padding, groups, balance_loss, loads)

  /// A negative token is padding.
  static sentence_stream start(activations<T> embedded, const token_ids& ids, std::int64_t groups, const pass& how) {
    return {nn::dropout(std::move(embedded), how.dropout, how.key_for(0)),
            ids < 0,
            groups,
            gs::zeros<gs::accumulator_t<T>, gs::spec<>>(ids.mesh(), {}),
            {}};
  }

  void add(activations<T> sublayer, const pass& how, std::uint64_t number) {
    x += nn::dropout(std::move(sublayer), how.dropout, how.key_for(number));
  }

  template <class Mixture>
  void add_mixture(Mixture moe, const activations<T>& input, const pass& how) {
    const auto [sentences, length, width] = input.shape();
    const std::int64_t size = sentences / groups * length;
    moe.router.capacity_factor = how.capacity_factor;
    if (how.capacity > 0) moe.router.capacity = std::min(how.capacity, size);
    const auto out =
        moe(gs::reshape<gs::spec<batch, whole, whole>>(input, {groups, size, width}),
            {.key = how.key_for(1), .padding = gs::reshape<gs::spec<batch, whole>>(padding, {groups, size})});
    add(gs::reshape<gs::spec<batch, whole, whole>>(out.y, input.shape()), how, 0);
    if (!how.key) return;
    balance_loss += out.route.balance_loss();
    loads.push_back(out.route.loads());
  }
};

/// The best output for each source, of at most so many tokens. One beam is greedy.
template <class Step>
std::vector<std::vector<std::int32_t>> best_outputs(const Mesh& mesh, Step step,
                                                    const std::vector<std::int64_t>& limits,
                                                    const nn::decode_options& options) {
  if (options.beams == 1) return nn::greedy_search<batch>(mesh, limits, step, options);
  std::vector<std::vector<std::int32_t>> best;
  best.reserve(limits.size());
  for (const auto& found : nn::beam_search<batch>(mesh, limits, step, options)) {
    best.push_back(found.empty() ? std::vector<std::int32_t>{} : found.front().tokens);
  }
  return best;
}

}  // namespace common
