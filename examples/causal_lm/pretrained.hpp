#pragma once

// Where each weight is in Hugging Face's files, which store a matrix as [outputs, inputs].

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "causal_lm/model.hpp"

namespace causal_lm {

/// By name.
using file_shapes = std::map<std::string, std::vector<std::int64_t>>;

/// A model, and the description that both loads and exports it.
template <class T>
class pretrained {
 public:
  transformer<T> weights;
  gs::stored_tensors sources;

  /// The weights are only declared. `in_file` is empty if the files are not at hand.
  pretrained(const Mesh& mesh, const architecture& a, const file_shapes& in_file, std::optional<gs::packing> format) {
    describer d{&mesh, &a, &in_file, {}, {}};
    d.describe(weights);
    gs::tree_for_each([&](const std::string& path, const auto& weight) { sources[path] = d.by_address.at(&weight); },
                      weights);
    if (format) pack(*format);
    for (const auto& entry : in_file) {
      if (!d.names.contains(entry.first) && !entry.first.ends_with("rotary_emb.inv_freq"))
        throw std::runtime_error("the weights have '" + entry.first + "', which this config.json has no place for");
    }
  }

  /// A collective. As in Transformers, a stored head is tied to the embeddings only if it is equal to them.
  void load(const std::string& folder, const architecture& a) {
    gs::load(folder, weights, {.allow_unused = true, .sources = sources});
    if (!a.tied || !weights.head) return;
    const auto differences = gs::unpacked(*weights.head) != gs::unpacked(weights.embeddings);
    if (gs::item(gs::sum(gs::cast<std::int32_t>(differences))) == 0) tie_head();
  }

  void tie_head() {
    weights.head.reset();
    sources.erase("head");
  }

 private:
  /// The projections to values and the vocabulary's tables are a small part of a model, and lose the most in 4 bits.
  void pack(gs::packing format) {
    const gs::packing finer = format == gs::packing::int4 ? gs::packing::int8 : format;
    each_matrix(weights, true, [&](auto& w) { w.weight = gs::packed(w.weight, {format}); });
    for (block<T>& b : weights.blocks) b.v.weights.weight = gs::packed(b.v.weights.weight, {finer});
    weights.embeddings = gs::packed(weights.embeddings, {finer, true});
    if (weights.head) weights.head = gs::packed(*weights.head, {finer, true});
  }

  struct describer {
    const Mesh* mesh;
    const architecture* a;
    const file_shapes* in_file;
    std::map<const void*, gs::stored> by_address;
    std::set<std::string> names;

    gs::stored file(const std::string& name, const std::vector<std::int64_t>& shape) {
      names.insert(name);
      return {name, shape};
    }

    gs::stored linear(const std::string& name, std::int64_t inputs, std::int64_t outputs) {
      return file(name + ".weight", {outputs, inputs}).transposed();
    }

    template <gs::tensor X>
    void want(X& weight, const gs::stored& source) {
      std::array<std::int64_t, X::ndim> shape{};
      std::ranges::copy(source.shape(), shape.begin());
      weight = gs::declare<T, gs::spec_of<X>>(*mesh, shape);
      by_address[&weight] = source;
    }

    void want_norm(tensor<T, whole>& scale, const std::string& name, std::int64_t width) {
      want(scale, file(name + ".weight", {width}));
    }

    void want_projection(projection<T>& w, const std::string& name, std::int64_t count, const block_rules& rules) {
      const std::int64_t outputs = count * rules.head_width;
      want(w.weights.weight, linear(name + "_proj", a->width, outputs));
      if (a->qkv_bias) want(w.bias.emplace(), file(name + "_proj.bias", {outputs}));
      if (rules.normalizes == qk_norm::none || name.ends_with('v')) return;
      want_norm(w.norm.emplace(), name + "_norm",
                rules.normalizes == qk_norm::across_heads ? outputs : rules.head_width);
    }

    void want_dense(dense_block<T>& w, const std::string& prefix, std::int64_t hidden) {
      want(w.gate.weight, linear(prefix + "gate_proj", a->width, hidden));
      want(w.up.weight, linear(prefix + "up_proj", a->width, hidden));
      want(w.down.weight, linear(prefix + "down_proj", hidden, a->width));
    }

    void want_fused(expert_blocks<T>& w, const std::string& gate_and_up, const std::string& down) {
      const std::int64_t hidden = a->expert_hidden;
      const gs::stored both = file(gate_and_up, {a->experts, 2 * hidden, a->width}).transposed();
      want(w.gate.weight, both.slice(2, 0, hidden));
      want(w.up.weight, both.slice(2, hidden, 2 * hidden));
      want(w.down.weight, file(down, {a->experts, a->width, hidden}).transposed());
    }

    void want_each(expert_blocks<T>& w, const std::string& prefix, const std::array<const char*, 3>& parts) {
      const auto stacked = [&](const char* part, std::int64_t inputs, std::int64_t outputs) {
        std::vector<gs::stored> each;
        each.reserve(static_cast<std::size_t>(a->experts));
        for (std::int64_t e = 0; e < a->experts; ++e)
          each.push_back(linear(prefix + "experts." + std::to_string(e) + part, inputs, outputs));
        return gs::stored::stack(std::move(each));
      };
      want(w.gate.weight, stacked(parts[0], a->width, a->expert_hidden));
      want(w.up.weight, stacked(parts[1], a->width, a->expert_hidden));
      want(w.down.weight, stacked(parts[2], a->expert_hidden, a->width));
    }

    /// Transformers 5 saves each family's own layout, or on request the fused one that it holds in memory.
    void want_experts(block<T>& w, const std::string& layer) {
      auto& moe = w.moe.emplace();
      moe.router = a->router;
      const bool is_granite = a->family == "granitemoe";
      const std::string sparse = layer + "block_sparse_moe.";
      const std::string mlp = layer + "mlp.";
      std::string router = mlp + "gate";
      if (const std::string fused = (is_granite ? sparse : mlp) + "experts.";
          in_file->contains(fused + "gate_up_proj")) {
        want_fused(moe.experts, fused + "gate_up_proj", fused + "down_proj");
        if (is_granite) router = sparse + "router";
      } else if (is_granite) {
        want_fused(moe.experts, sparse + "input_linear.weight", sparse + "output_linear.weight");
        router = sparse + "router.layer";
      } else if (a->family == "mixtral") {
        want_each(moe.experts, sparse, {".w1", ".w3", ".w2"});
        router = sparse + "gate";
      } else {
        want_each(moe.experts, mlp, {".gate_proj", ".up_proj", ".down_proj"});
      }
      want(moe.gate, linear(router, a->width, a->experts));
      if (!a->shared_hidden) return;
      want_dense(w.dense.emplace(), mlp + "shared_expert.", *a->shared_hidden);
      want(w.shared_gate.emplace(), linear(mlp + "shared_expert_gate", a->width, 1));
    }

    void describe(transformer<T>& w) {
      const std::string table = "model.embed_tokens.weight";
      const std::string head = "lm_head.weight";
      const bool has_only_head = a->tied && in_file->contains(head) && !in_file->contains(table);
      want(w.embeddings, file(has_only_head ? head : table, {a->vocabulary, a->width}));
      want_norm(w.norm, "model.norm", a->width);
      if (!a->tied || (in_file->contains(head) && !has_only_head))
        want(w.head.emplace(), file(head, {a->vocabulary, a->width}));
      w.blocks.resize(a->blocks.size());
      for (std::size_t i = 0; i < w.blocks.size(); ++i) {
        block<T>& b = w.blocks[i];
        const block_rules& rules = a->blocks[i];
        const std::string layer = "model.layers." + std::to_string(i) + '.';
        want_norm(b.attention_norm, layer + "input_layernorm", a->width);
        want_projection(b.q, layer + "self_attn.q", a->heads, rules);
        want_projection(b.k, layer + "self_attn.k", a->key_value_heads, rules);
        want_projection(b.v, layer + "self_attn.v", a->key_value_heads, rules);
        want(b.output.weight, linear(layer + "self_attn.o_proj", a->heads * rules.head_width, a->width));
        if (a->output_bias) want(b.output_bias.emplace(), file(layer + "self_attn.o_proj.bias", {a->width}));
        want_norm(b.feed_forward_norm, layer + "post_attention_layernorm", a->width);
        rules.has_experts ? want_experts(b, layer) : want_dense(b.dense.emplace(), layer + "mlp.", a->dense_hidden);
      }
    }
  };
};

}  // namespace causal_lm
