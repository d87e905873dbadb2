#include "switch_transformer/config.hpp"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "common/json_fields.hpp"
#include "common/text_file.hpp"
#include "switch_transformer/added_tokens.hpp"

namespace t5 {

using common::json;
using common::json_fields;
namespace {

auto shapes_in(const std::string& folder) {
  const auto has = [&](const std::string& name) {
    return std::filesystem::exists(folder + '/' + name) || std::filesystem::exists(folder + '/' + name + ".index.json");
  };
  if (has("model.safetensors")) return gshard::stored_shapes(folder);
  throw std::runtime_error(folder +
                           ": it has no model.safetensors; Transformers' save_pretrained makes that from a .bin file");
}

/// Transformers takes no sparse layers to mean one in each whole stack.
std::int64_t expert_period(const json_fields& c, const char* step, const char* sparse_layers, std::int64_t blocks) {
  return c.count(step, blocks / std::max<std::int64_t>(c.count(sparse_layers, 3, 0), 1), 0);
}

}  // namespace

architecture read_architecture(const std::string& folder) {
  constexpr std::int64_t most_blocks = 1000;
  const json_fields c(std::filesystem::path(folder) / "config.json");
  if (!c.has("model_type")) c.refuse("model_type", "it must be t5 or switch_transformers");
  const bool is_switch = c.one_of("model_type", {"t5", "switch_transformers"}) != "t5";
  if (c.has("quantization_config")) c.refuse("quantization_config", "the weights must be floating-point");
  c.require("is_encoder_decoder", {true});
  architecture a;
  a.vocabulary = c.count("vocab_size");
  a.encoder = {c.count("num_layers", nullptr, 1, most_blocks), 0};
  a.decoder = {c.count("num_decoder_layers", a.encoder.blocks, 1, most_blocks), 0};
  a.width = c.count("d_model");
  a.heads = c.count("num_heads");
  a.head_width = c.count("d_kv");
  a.hidden = c.count("d_ff");
  a.experts = is_switch ? c.count("num_experts") : 0;
  a.buckets = c.count("relative_attention_num_buckets", 32, 4);
  if (is_switch) {
    c.require("router_bias", {false});
    c.require("dense_act_fn", {"relu"});
    c.require("is_gated_act", {false});
    a.encoder.expert_period = expert_period(c, "encoder_sparse_step", "num_sparse_encoder_layers", a.encoder.blocks);
    a.decoder.expert_period = expert_period(c, "decoder_sparse_step", "num_sparse_decoder_layers", a.decoder.blocks);
  } else {
    a.gated = c.one_of("feed_forward_proj", {"relu", "gated-gelu"}) != "relu";
    c.require("dense_act_fn", {a.gated ? "gelu_new" : "relu"});
  }
  // Transformers 5 calls every T5 tied, and has a field of its own for the scaling.
  const bool says_tied = c.one_of("tie_word_embeddings", {true, false});
  a.rules = {c.positive("layer_norm_epsilon", 1e-6), c.count("relative_attention_max_distance", 128, a.buckets / 2 + 1),
             c.one_of("scale_decoder_outputs", {says_tied, !says_tied}),
             static_cast<std::int32_t>(c.count("decoder_start_token_id", 0, 0, a.vocabulary - 1)),
             static_cast<std::int32_t>(c.count("eos_token_id", 1, 0, a.vocabulary - 1))};
  if (is_switch) a.rules.expert_capacity.value = c.count("expert_capacity", 64, 1, 1000000000);
  const auto shapes = shapes_in(folder);
  for (const auto& [field, prefix, blocks] : {std::tuple{"num_layers", "encoder.block.", a.encoder.blocks},
                                              {"num_decoder_layers", "decoder.block.", a.decoder.blocks}}) {
    if (shapes.contains(prefix + std::to_string(blocks) + ".layer.0.layer_norm.weight"))
      c.refuse(field, "the weights have more blocks");
  }
  a.tied = says_tied;
  if (shapes.at(embeddings_name(folder)) != std::vector{a.vocabulary, a.width})
    c.refuse("vocab_size", "with d_model, it must be the shape of " + embeddings_name(folder));
  return a;
}

std::string read_pieces(const std::string& folder) {
  return common::read_bytes(std::filesystem::path(folder) / "spiece.model");
}

std::string read_added_tokens(const std::string& folder) {
  sentencepiece::SentencePieceProcessor model;
  const auto status = model.LoadFromSerializedProto(read_pieces(folder));
  if (!status.ok() || model.eos_id() < 0) {
    throw std::runtime_error((std::filesystem::path(folder) / "spiece.model").string() + ": " +
                             (status.ok() ? "it has no end mark" : status.ToString()));
  }
  std::vector<std::string> pieces;
  pieces.reserve(static_cast<std::size_t>(model.GetPieceSize()));
  for (int id = 0; id < model.GetPieceSize(); ++id) pieces.push_back(model.IdToPiece(id));
  return added_tokens_reader::read(folder, pieces, model.IdToPiece(model.eos_id()));
}

generation_file read_generation_file(const std::string& folder) {
  const std::filesystem::path root(folder);
  const char* name =
      std::filesystem::exists(root / "generation_config.json") ? "generation_config.json" : "config.json";
  return {name, common::read_bytes(root / name)};
}

std::string embeddings_name(const std::string& folder) {
  const auto shapes = gshard::stored_shapes(folder);
  for (const char* name :
       {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"}) {
    if (shapes.contains(name)) return name;
  }
  throw std::runtime_error(folder + ": it has no tensor shared.weight, so it is not a T5 or a Switch Transformer");
}

}  // namespace t5
