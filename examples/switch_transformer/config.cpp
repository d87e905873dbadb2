#include "switch_transformer/config.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "common/text_file.hpp"

namespace t5 {
namespace {

using nlohmann::json;

class config {
 public:
  explicit config(const std::string& folder) : path_((std::filesystem::path(folder) / "config.json").string()) {
    try {
      fields_ = json::parse(common::read_text(path_));
    } catch (const json::exception& fault) {
      throw std::runtime_error(path_ + ": it is not JSON: " + fault.what());
    }
  }

  /// The first is what a missing field means.
  json one_of(const char* name, const std::vector<json>& supported) const {
    json value = at(name, supported.front());
    if (std::ranges::find(supported, value) == supported.end())
      refuse(name, "it must be one of " + json(supported).dump());
    return value;
  }

  std::int64_t count(const char* name, const json& fallback = nullptr, std::int64_t least = 1,
                     std::int64_t most = 1000000) const {
    const json value = at(name, fallback);
    if (!value.is_number_integer() || value < least || value > most)
      refuse(name, "it must be an integer from " + std::to_string(least) + " to " + std::to_string(most));
    return value;
  }

  double positive(const char* name, double fallback) const {
    const json value = at(name, fallback);
    if (!value.is_number() || value <= 0) refuse(name, "it must be a positive number");
    return value;
  }

  [[noreturn]] void refuse(const char* name, const std::string& rule) const {
    const json value = at(name, nullptr);
    const std::string shown = value.is_null()         ? "missing"
                              : value.is_structured() ? value.type_name()
                                                      : value.dump().substr(0, 100);
    throw std::runtime_error(path_ + ": " + name + " (" + shown + ") is not supported; " + rule);
  }

  [[nodiscard]] bool has(const char* name) const { return fields_.contains(name) && !fields_[name].is_null(); }

 private:
  /// A list or an object comes empty, however deep it was.
  [[nodiscard]] json at(const char* name, const json& fallback) const {
    return !has(name) ? fallback : fields_[name].is_structured() ? json(fields_[name].type()) : fields_[name];
  }

  std::string path_;
  json fields_;
};

auto shapes_in(const std::string& folder) {
  const auto has = [&](const std::string& name) {
    return std::filesystem::exists(folder + '/' + name) || std::filesystem::exists(folder + '/' + name + ".index.json");
  };
  if (has("model.safetensors")) return gshard::stored_shapes(folder);
  throw std::runtime_error(folder +
                           ": it has no model.safetensors; Transformers' save_pretrained makes that from a .bin file");
}

/// Transformers takes no sparse layers to mean one in each whole stack.
std::int64_t expert_period(const config& c, const char* step, const char* sparse_layers, std::int64_t blocks) {
  return c.count(step, blocks / std::max<std::int64_t>(c.count(sparse_layers, 3, 0), 1), 0);
}

}  // namespace

architecture read_architecture(const std::string& folder) {
  constexpr std::int64_t most_blocks = 1000;
  const config c(folder);
  if (!c.has("model_type")) c.refuse("model_type", "it must be t5 or switch_transformers");
  const bool is_switch = c.one_of("model_type", {"t5", "switch_transformers"}) != "t5";
  if (c.has("quantization_config")) c.refuse("quantization_config", "the weights must be floating-point");
  c.one_of("is_encoder_decoder", {true});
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
    c.one_of("router_bias", {false});
    c.one_of("dense_act_fn", {"relu"});
    c.one_of("is_gated_act", {false});
    a.encoder.expert_period = expert_period(c, "encoder_sparse_step", "num_sparse_encoder_layers", a.encoder.blocks);
    a.decoder.expert_period = expert_period(c, "decoder_sparse_step", "num_sparse_decoder_layers", a.decoder.blocks);
  } else {
    a.gated = c.one_of("feed_forward_proj", {"relu", "gated-gelu"}) != "relu";
    c.one_of("dense_act_fn", {a.gated ? "gelu_new" : "relu"});
  }
  // Transformers 5 calls every T5 tied, and has a field of its own for the scaling.
  const bool says_tied = c.one_of("tie_word_embeddings", {true, false});
  a.rules = {c.positive("layer_norm_epsilon", 1e-6), c.count("relative_attention_max_distance", 128, a.buckets / 2 + 1),
             c.one_of("scale_decoder_outputs", {says_tied, !says_tied}),
             static_cast<std::int32_t>(c.count("decoder_start_token_id", 0, 0, a.vocabulary - 1)),
             static_cast<std::int32_t>(c.count("eos_token_id", 1, 0, a.vocabulary - 1))};
  const auto shapes = shapes_in(folder);
  for (const auto& [field, prefix, blocks] : {std::tuple{"num_layers", "encoder.block.", a.encoder.blocks},
                                              {"num_decoder_layers", "decoder.block.", a.decoder.blocks}}) {
    if (shapes.contains(prefix + std::to_string(blocks) + ".layer.0.layer_norm.weight"))
      c.refuse(field, "the weights have more blocks");
  }
  a.tied = says_tied && (a.rules.scales_output || !shapes.contains("lm_head.weight"));
  if (shapes.at(embeddings_name(folder)) != std::vector{a.vocabulary, a.width})
    c.refuse("vocab_size", "with d_model, it must be the shape of " + embeddings_name(folder));
  return a;
}

std::string read_pieces(const std::string& folder) {
  return common::read_bytes(std::filesystem::path(folder) / "spiece.model");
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
