#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "causal_lm/options.hpp"
#include "causal_lm/pretrained.hpp"
#include "common/text_file.hpp"

namespace causal_lm {

/// If the recipe has any, they are all that is trained.
template <class T>
void add_adapters(transformer<T>& w, const recipe& r) {
  if (r.lora.rank == 0) return;
  gs::freeze(w);
  std::uint64_t number = 0;
  each_matrix(w, r.lora.adapts_experts, [&](auto& weight) {
    weight.adapt({r.lora.rank, r.lora.alpha},
                 gs::random::fold_in(r.training.key_for(common::purpose::weights), number++));
  });
}

template <class... Splits>
using in_float = std::map<std::string, tensor<float, Splits...>>;

/// A collective, which uses up the model. Rounding to 16 bits would lose the smaller updates, so a matrix that has an
/// adapter is written in float unless `rounds`.
template <class T>
void save_merged(const std::filesystem::path& file, pretrained<T>& loaded, const lora_recipe& lora, bool rounds) {
  using file_tree =
      std::tuple<gs::without_frozen<transformer<T>>, in_float<fsdp, by_feature>, in_float<by_feature, fsdp>,
                 in_float<by_expert, fsdp, model>, in_float<by_expert, model, fsdp>>;
  file_tree tree;
  transformer<T>& w = std::get<0>(tree).value = std::move(loaded.weights);
  gs::gather_from_stages(w);
  gs::tree_for_each([](const std::string& /*path*/, auto& weight) { weight = gs::unpacked(weight); }, w);
  gs::freeze(w, [](const std::string& /*path*/) { return false; });
  std::map<const void*, std::string> paths;
  gs::tree_for_each([&](const std::string& path, const auto& weight) { paths[&weight] = path; }, w);
  each_matrix(w, lora.adapts_experts, [&]<class W>(nn::adaptable<W>& plain) {
    if (rounds || !plain.lora) return plain.merge();
    using wide = gs::sharded_tensor<float, Mesh, gs::spec_of<W>>;
    nn::adaptable<wide> exact{gs::cast<float>(plain.weight), {{plain.lora->a, plain.lora->b, plain.lora->scale}}};
    exact.merge();
    std::get<std::map<std::string, wide>>(tree)[paths.at(&plain.weight)] = exact.weight;
    plain = {gs::declare<T, gs::spec_of<W>>(exact.weight.mesh(), exact.weight.shape())};
    gs::freeze(plain);  // which leaves it out of the file
  });
  gs::stored_tensors sources;
  const auto add_source = [&](const std::string& path, const auto& weight) {
    if (!gs::is_frozen(weight)) sources[path] = loaded.sources.at(path.substr(2));  // past its number in the tuple
  };
  gs::tree_for_each(add_source, tree);
  gs::save(file, tree, sources);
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
