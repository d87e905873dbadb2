#pragma once

// Where each weight is in Hugging Face's files, which store a matrix as [out, in], and each expert by itself.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "switch_transformer/config.hpp"
#include "switch_transformer/initial_weights.hpp"

namespace t5 {

template <class W>
class pretrained_reader {
 public:
  /// A collective. As in Transformers, a stored copy of the embeddings is tied to them only if it is equal.
  static architecture untie_unequal(const Mesh& mesh, const std::string& folder, architecture a) {
    const auto shapes = gs::stored_shapes(folder);
    const std::string shared = embeddings_name(folder);
    const auto differs = [&](const std::string& name) {
      if (name == shared || !shapes.contains(name)) return false;
      const auto table = gs::declare<W, gs::spec<gs::axes<expert, model>, fsdp>>(mesh, {a.vocabulary, a.width});
      std::pair both{table, table};
      gs::load(folder, both,
               {.allow_unused = true, .rename = [&](const std::string& path) { return path == "0" ? shared : name; }});
      return gs::item(gs::sum(gs::cast<std::int64_t>(both.first != both.second))) > 0;
    };
    a.tied = a.tied && !differs("lm_head.weight");
    a.encoder_embeds.value = differs("encoder.embed_tokens.weight");
    a.decoder_embeds.value = differs("decoder.embed_tokens.weight");
    return a;
  }

  static transformer<W> read(const Mesh& mesh, const std::string& folder, const architecture& a) {
    transformer<W> w = initial_weights<W>(mesh, a, std::nullopt);
    pretrained_reader reader(a.experts > 0 ? "mlp." : "DenseReluDense.");
    reader.want(embeddings_name(folder), w.embeddings);
    if (w.output) reader.want("lm_head.weight", *w.output);
    reader.want_stack("encoder.", w.encoder);
    reader.want_stack("decoder.", w.decoder);
    gs::load_options how{.allow_unused = true};
    gs::tree_for_each(
        [&](const std::string& path, const auto& weight) { how.sources[path] = reader.sources_.at(&weight); }, w);
    gs::load(folder, w, how);
    return w;
  }

 private:
  explicit pretrained_reader(std::string feed_forward) : feed_forward_(std::move(feed_forward)) {}

  template <class X>
  void want(const std::string& name, const X& weight) {
    const auto shape = weight.shape();
    sources_[&weight] = {name, {shape.begin(), shape.end()}};
  }

  template <class X>
  void want_transposed(const std::string& name, const X& weight) {
    sources_[&weight] = gs::stored(name, {weight.shape()[1], weight.shape()[0]}).transposed();
  }

  template <class X>
  void want_experts(const std::string& prefix, const char* suffix, const X& weight) {
    const auto [experts, inputs, outputs] = weight.shape();
    std::vector<gs::stored> each;
    each.reserve(static_cast<std::size_t>(experts));
    for (std::int64_t number = 0; number < experts; ++number)
      each.emplace_back(prefix + "experts.expert_" + std::to_string(number) + suffix, std::vector{outputs, inputs});
    sources_[&weight] = gs::stored::stack(each).transposed();
  }

  void want_attention(const std::string& sublayer, const char* kind, attention_sublayer<W>& w) {
    const auto [width, heads, head_width] = w.heads.wq.shape();
    want(sublayer + "layer_norm.weight", w.norm.scale);
    for (const auto& [name, weight] : {std::pair{".q", &w.heads.wq}, {".k", &w.heads.wk}, {".v", &w.heads.wv}}) {
      sources_[weight] =
          gs::stored(sublayer + kind + name + ".weight", {heads * head_width, width}).transposed().unflatten(1, heads);
    }
    sources_[&w.heads.wo] =
        gs::stored(sublayer + kind + ".o.weight", {width, heads * head_width}).transposed().unflatten(0, heads);
  }

  void want_feed_forward(const std::string& sublayer, block<W>& b) {
    const std::string prefix = sublayer + feed_forward_;
    const auto want_matrix = [&](const char* name, auto& weight) { want_transposed(prefix + name, weight); };
    want(sublayer + "layer_norm.weight", b.norm.scale);
    if (b.moe) {
      want_matrix("router.classifier.weight", b.moe->router);
      want_experts(prefix, ".wi.weight", b.moe->wi);
      want_experts(prefix, ".wo.weight", b.moe->wo);
    }
    if (!b.dense) return;
    if (b.dense->gate) want_matrix("wi_0.weight", *b.dense->gate);
    want_matrix(b.dense->gate ? "wi_1.weight" : "wi.weight", b.dense->wi);
    want_matrix("wo.weight", b.dense->wo);
  }

  void want_stack(const std::string& prefix, stack<W>& w) {
    want_transposed(prefix + "block.0.layer.0.SelfAttention.relative_attention_bias.weight", w.position_bias);
    if (w.embeddings) want(prefix + "embed_tokens.weight", *w.embeddings);
    want(prefix + "final_layer_norm.weight", w.norm.scale);
    for (int number = 0; block<W> & b : w.blocks) {
      const std::string layers = prefix + "block." + std::to_string(number++) + ".layer.";
      want_attention(layers + "0.", "SelfAttention", b.self);
      if (b.cross) want_attention(layers + "1.", "EncDecAttention", *b.cross);
      want_feed_forward(layers + (b.cross ? "2." : "1."), b);
    }
  }

  std::string feed_forward_;
  std::map<const void*, gs::stored> sources_;  // by a weight's address
};

}  // namespace t5
