#pragma once

// Hugging Face stores each matrix as [out, in], and each expert by itself. The ranks read a part of every tensor each,
// and then exchange them into the model's layouts.

#include <cstdint>
#include <functional>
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
      pretrained_reader reader("");
      for (const std::string& each : {shared, name}) reader.expect(each, mesh, a.vocabulary, a.width);
      reader.load(folder);
      return gs::item(gs::sum(gs::cast<std::int64_t>(reader.taken(shared) != reader.taken(name)))) > 0;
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
    reader.load(folder);
    for (const auto& place : reader.placements_) place();
    return w;
  }

 private:
  using stored = tensor<W, gs::axes<expert, model>, fsdp>;

  explicit pretrained_reader(std::string feed_forward) : feed_forward_(std::move(feed_forward)) {}

  void expect(const std::string& name, const Mesh& mesh, std::int64_t rows, std::int64_t columns) {
    matrices_[name] = gs::zeros<W, gs::spec_of<stored>>(mesh, {rows, columns});
  }

  void load(const std::string& folder) {
    gs::load(folder, std::tie(matrices_, vectors_),
             {.allow_unused = true, .rename = [](const std::string& path) { return path.substr(2); }});
  }

  stored taken(const std::string& name) { return std::move(matrices_.at(name)); }

  template <class X>
  void want(const std::string& name, X& weight) {
    expect(name, weight.mesh(), weight.shape()[0], weight.shape()[1]);
    placements_.emplace_back([this, name, &weight] { weight = gs::shard_like(taken(name), weight); });
  }

  void want(const std::string& name, rms_norm<W>& norm) {
    vectors_[name] = norm.scale;
    placements_.emplace_back([this, name, &norm] { norm.scale = vectors_.at(name); });
  }

  /// The weight's first dimensions, of `inputs` elements together, are the stored columns.
  template <class X>
  void want_transposed(const std::string& name, X& weight, std::int64_t inputs) {
    expect(name, weight.mesh(), weight.size() / inputs, inputs);
    placements_.emplace_back(
        [this, name, &weight] { weight = reshaped_like(gs::transpose<1, 0>(taken(name)), weight); });
  }

  template <class Matrix, class X>
  static X reshaped_like(const Matrix& matrix, const X& weight) {
    if constexpr (X::ndim == 2) {
      return gs::shard_like(matrix, weight);
    } else {
      using all = gs::axes<fsdp, expert, model>;
      return gs::shard_like(
          gs::reshape<gs::spec<all, whole, whole>>(gs::shard<gs::spec<all, whole>>(matrix), weight.shape()), weight);
    }
  }

  template <class X>
  void want_experts(const std::string& prefix, const char* suffix, X& weight) {
    std::vector<std::string> names;
    for (std::int64_t number = 0; number < weight.shape()[0]; ++number) {
      names.push_back(prefix + "experts.expert_" + std::to_string(number) + suffix);
      expect(names.back(), weight.mesh(), weight.shape()[2], weight.shape()[1]);
    }
    placements_.emplace_back([this, names, &weight] {
      std::vector<tensor<W, whole, gs::axes<expert, model>, fsdp>> each;
      each.reserve(names.size());
      for (const std::string& name : names) {
        each.push_back(gs::reshape<gs::spec<whole, gs::axes<expert, model>, fsdp>>(
            taken(name), {1, weight.shape()[2], weight.shape()[1]}));
      }
      weight = gs::shard_like(gs::transpose<0, 2, 1>(gs::concat<0>(each)), weight);
    });
  }

  void want_attention(const std::string& sublayer, const char* kind, attention_sublayer<W>& w) {
    const auto [width, heads, head_width] = w.heads.wq.shape();
    want(sublayer + "layer_norm.weight", w.norm);
    want_transposed(sublayer + kind + ".q.weight", w.heads.wq, width);
    want_transposed(sublayer + kind + ".k.weight", w.heads.wk, width);
    want_transposed(sublayer + kind + ".v.weight", w.heads.wv, width);
    want_transposed(sublayer + kind + ".o.weight", w.heads.wo, heads * head_width);
  }

  void want_feed_forward(const std::string& sublayer, block<W>& b) {
    const std::string prefix = sublayer + feed_forward_;
    const auto want_matrix = [&](const char* name, auto& weight) {
      want_transposed(prefix + name, weight, weight.shape()[0]);
    };
    want(sublayer + "layer_norm.weight", b.norm);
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
    want_transposed(prefix + "block.0.layer.0.SelfAttention.relative_attention_bias.weight", w.position_bias,
                    w.position_bias.shape()[0]);
    if (w.embeddings) want(prefix + "embed_tokens.weight", *w.embeddings);
    want(prefix + "final_layer_norm.weight", w.norm);
    for (int number = 0; block<W> & b : w.blocks) {
      const std::string layers = prefix + "block." + std::to_string(number++) + ".layer.";
      want_attention(layers + "0.", "SelfAttention", b.self);
      if (b.cross) want_attention(layers + "1.", "EncDecAttention", *b.cross);
      want_feed_forward(layers + (b.cross ? "2." : "1."), b);
    }
  }

  std::string feed_forward_;
  std::map<std::string, stored> matrices_;
  std::map<std::string, tensor<W, whole>> vectors_;
  std::vector<std::function<void()>> placements_;
};

}  // namespace t5
