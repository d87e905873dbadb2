#pragma once

#include <cmath>
#include <cstdint>

#include "translate/model.hpp"

namespace translate {

/// Each matrix is normal, with a variance of one over its inputs, and an embedding's is one over the width.
template <class W>
transformer<W> initial_weights(const Mesh& mesh, const architecture& a, gs::random::key key) {
  std::uint64_t drawn = 0;
  const auto next_key = [&] { return gs::random::fold_in(key, drawn++); };
  const auto draw = [&]<class X>(X& weight, const gs::shape<2>& shape, std::int64_t inputs) {
    weight = gs::random::normal<W, gs::spec_of<X>>(mesh, shape, next_key()) / std::sqrt(inputs);
  };
  const auto norm = [&] { return gs::full<W, gs::spec<whole>>(mesh, {a.width}, 1); };
  const auto heads = [&] { return attention<W>::random(mesh, {a.width, a.heads, a.head_width}, next_key()); };
  const auto ffn = [&](bool has_experts) {
    feed_forward<W> w{norm(), {}, {}};
    if (has_experts && a.experts > 0) {
      auto& moe = w.moe.emplace();
      draw(moe.gate, {a.width, a.experts}, a.width);
      moe.experts = decltype(moe.experts)::random(mesh, {a.experts, a.width, a.hidden}, next_key());
      return w;
    }
    // In place of a mixture, a dense layer is as wide as a token's two experts.
    const std::int64_t hidden = has_experts ? 2 * a.hidden : a.hidden;
    auto& dense = w.dense.emplace();
    draw(dense.wi, {a.width, hidden}, a.width);
    draw(dense.wo, {hidden, a.width}, hidden);
    return w;
  };
  transformer<W> w{{{}, {}, norm()}, {{}, {}, norm()}};
  draw(w.encoder.embeddings, {a.source_vocabulary, a.width}, a.width);
  draw(w.decoder.embeddings, {a.target_vocabulary, a.width}, a.width);
  for (std::int64_t left = a.layers / 2; left > 0; --left) {
    w.encoder.layers.push_back({norm(), heads(), ffn(left % 2 == 1)});
    w.decoder.layers.push_back({norm(), heads(), norm(), heads(), ffn(left % 2 == 1)});
  }
  return w;
}

}  // namespace translate
