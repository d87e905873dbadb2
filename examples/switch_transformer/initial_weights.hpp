#pragma once

#include <cmath>
#include <cstdint>

#include "switch_transformer/model.hpp"

namespace t5 {

/// The paper's smaller start: σ = √(0.1 / inputs), truncated at 2σ. A table has one input. Without a key the matrices
/// are only declared, for a file to fill.
template <class W>
transformer<W> initial_weights(const Mesh& mesh, const architecture& a, optional_key key) {
  std::uint64_t drawn = 0;
  const auto draw = [&]<class X>(X& weight, const gs::shape<X::ndim>& shape, std::int64_t inputs) {
    weight = key ? gs::random::truncated_normal<W, gs::spec_of<X>>(mesh, shape, gs::random::fold_in(*key, drawn++)) *
                       std::sqrt(0.1 / static_cast<double>(inputs))
                 : gs::declare<W, gs::spec_of<X>>(mesh, shape);
  };
  const auto norm = [&] { return rms_norm<W>{gs::full<W, gs::spec<whole>>(mesh, {a.width}, 1), a.rules.epsilon}; };
  const auto fill_attention = [&](attention_sublayer<W>& w) {
    w.norm = norm();
    for (auto* weight : {&w.heads.wq, &w.heads.wk, &w.heads.wv})
      draw(*weight, {a.width, a.heads, a.head_width}, a.width);
    draw(w.heads.wo, {a.heads, a.head_width, a.width}, a.heads * a.head_width);
  };
  const auto fill_stack = [&](stack<W>& w, const stack_shape& shape, bool decodes) {
    draw(w.position_bias, {a.heads, a.buckets}, 1);
    w.norm = norm();
    for (std::int64_t number = 0; number < shape.blocks; ++number) {
      block<W>& b = w.blocks.emplace_back();
      fill_attention(b.self);
      if (decodes) fill_attention(b.cross.emplace());
      b.norm = norm();
      if (a.experts > 0 && shape.has_experts(number)) {
        expert_weights<W>& moe = b.moe.emplace();
        draw(moe.router, {a.width, a.experts}, a.width);
        draw(moe.wi, {a.experts, a.width, a.hidden}, a.width);
        draw(moe.wo, {a.experts, a.hidden, a.width}, a.hidden);
        continue;
      }
      dense_weights<W>& dense = b.dense.emplace();
      if (a.gated) draw(dense.gate.emplace(), {a.width, a.hidden}, a.width);
      draw(dense.wi, {a.width, a.hidden}, a.width);
      draw(dense.wo, {a.hidden, a.width}, a.hidden);
    }
  };
  transformer<W> w;
  w.rules = a.rules;
  draw(w.embeddings, {a.vocabulary, a.width}, 1);
  if (!a.tied) draw(w.output.emplace(), {a.vocabulary, a.width}, a.width);
  fill_stack(w.encoder, a.encoder, false);
  fill_stack(w.decoder, a.decoder, true);
  if (a.encoder_embeds.value) draw(w.encoder.embeddings.emplace(), {a.vocabulary, a.width}, 1);
  if (a.decoder_embeds.value) draw(w.decoder.embeddings.emplace(), {a.vocabulary, a.width}, 1);
  return w;
}

}  // namespace t5
