#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "causal_lm/options.hpp"
#include "causal_lm/pretrained.hpp"
#include "common/text_file.hpp"

namespace causal_lm {

/// Calls visit(matrix) for those that get an adapter.
template <class T, class Visit>
void each_adapted(transformer<T>& w, const lora_recipe& lora, const Visit& visit) {
  const auto visit_block = [&](auto& feed_forward) {
    visit(feed_forward.gate);
    visit(feed_forward.up);
    visit(feed_forward.down);
  };
  for (block<T>& b : w.blocks) {
    for (projection<T>* to_heads : {&b.q, &b.k, &b.v}) visit(to_heads->weights);
    visit(b.output);
    if (lora.adapts_experts && b.moe) visit_block(b.moe->experts);
    if (lora.adapts_experts && b.dense) visit_block(*b.dense);
  }
}

/// If the recipe has any, they are all that is trained.
template <class T>
void add_adapters(transformer<T>& w, const recipe& r) {
  if (r.lora.rank == 0) return;
  gs::freeze(w);
  std::uint64_t number = 0;
  each_adapted(w, r.lora, [&](auto& weight) {
    weight.adapt({r.lora.rank, r.lora.alpha},
                 gs::random::fold_in(r.training.key_for(common::purpose::weights), number++));
  });
}

template <class T>
void merge_adapters(transformer<T>& w, const recipe& r) {
  each_adapted(w, r.lora, [](auto& weight) { weight.merge(); });
}

/// A collective. Adapters fit only the weights that they were trained on, and this tells those from another model's, or
/// another fine-tune's, by two that are small.
inline std::uint64_t hash_of_pretrained(const Mesh& mesh, const options& o) {
  std::uint64_t hash = 0;
  for (const std::string name : {"model.norm.weight", "model.layers.0.self_attn.v_proj.weight"}) {
    const std::vector<std::int64_t>& shape = o.in_file.at(name);
    auto weight = gs::declare<float, gs::spec<whole, whole>>(mesh, {shape.front(), shape.size() > 1 ? shape[1] : 1});
    const gs::stored source(name, shape);
    gs::load(
        o.recipe.pretrained, weight,
        {.allow_unused = true, .sources = {{"tensor", shape.size() > 1 ? source : source.unflatten(0, shape[0])}}});
    const std::vector<float> values = gs::to_vector(weight);
    hash = common::hash_of({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}, hash);
  }
  return hash;
}

}  // namespace causal_lm
