#include "causal_lm/config.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "common/json_fields.hpp"

namespace causal_lm {
namespace {

using common::json;
using common::json_fields;

constexpr std::int64_t longest = 1'000'000'000;

bool is_qwen(const architecture& a) { return a.family.starts_with("qwen"); }

void refuse_unimplemented(const json_fields& c, const architecture& a, bool is_trained) {
  c.require("hidden_act", {"silu", "swish"});
  c.require("partial_rotary_factor", {1});
  c.require("is_causal", {true});
  if (a.family == "llama") c.require("mlp_bias", {false});
  for (const char* name : {"quantization_config", "per_layer_config", "attention_chunk_size", "transformers_weights"}) {
    if (c.has(name)) c.refuse(name, "use a folder of plain weights, without it");
  }
  for (const json& name : c.list("architectures")) {
    if (!name.is_string() || !name.get<std::string>().ends_with("ForCausalLM"))
      c.refuse("architectures", "it must be a model ...ForCausalLM");
  }
  if (!is_trained) return;
  const auto refuse_unless_zero = [&](const char* name) {
    if (c.at(name, 0) != 0) c.refuse(name, "set it to 0 to train without it");
  };
  refuse_unless_zero("attention_dropout");
  if (a.family == "mixtral") refuse_unless_zero("router_jitter_noise");
  if (a.family != "llama" && c.flag("output_router_logits") && c.at("router_aux_loss_coef") != 0)
    c.refuse("output_router_logits", "set it to false to train without a balance loss");
}

nn::yarn_scaling read_yarn(const json_fields& r, double factor, std::int64_t original) {
  nn::yarn_scaling yarn{factor, original, r.positive("beta_slow", 1), r.positive("beta_fast", 32)};
  yarn.truncate = r.flag("truncate", true);
  const auto gain = [&](const char* name) { return 1 + r.positive(name) * std::log(std::max(factor, 1.0)) / 10; };
  if (r.at("mscale", 0) != 0 && r.at("mscale_all_dim", 0) != 0)
    yarn.amplitude = gain("mscale") / gain("mscale_all_dim");
  if (r.has("attention_factor")) yarn.amplitude = r.positive("attention_factor");
  return yarn;
}

/// Transformers 4 has rope_scaling and rope_theta, and 5 has both in rope_parameters.
void read_rope(const json_fields& c, std::int64_t width, architecture& a) {
  const json_fields r = c.part(c.at("rope_scaling").empty() ? "rope_parameters" : "rope_scaling");
  r.require("partial_rotary_factor", {1});
  for (const char* name : {"full_attention", "sliding_attention"}) {
    if (r.has(name)) r.refuse(name, "all layers must have the same RoPE");
  }
  const double base = r.positive("rope_theta", c.positive("rope_theta", a.family == "mixtral" ? 1e6 : 1e4));
  const json type =
      r.one_of(r.has("rope_type") ? "rope_type" : "type", {"default", "linear", "dynamic", "llama3", "yarn"});
  const std::int64_t original =
      c.count("original_max_position_embeddings", r.count("original_max_position_embeddings", a.max_length, 1, longest),
              1, longest);
  const auto serve = [&](double factor, std::int64_t times) {
    a.max_length =
        std::max(a.max_length, static_cast<std::int64_t>(std::min(factor * static_cast<double>(times), 1e9)));
    return factor;
  };
  if (type == "linear") {
    a.rope = nn::rope::linear(width, base, serve(r.positive("factor"), a.max_length));
  } else if (type == "llama3") {
    a.rope = nn::rope::llama3(
        width, base, {r.positive("factor"), original, r.positive("low_freq_factor"), r.positive("high_freq_factor")});
  } else if (type == "yarn") {
    const double factor = r.positive("factor", static_cast<double>(a.max_length) / static_cast<double>(original));
    a.rope = nn::rope::yarn(width, base, read_yarn(r, serve(factor, original), original));
  } else {
    a.rope = nn::rope::plain(width, base);  // dynamic scaling starts only past max_length
  }
}

void read_experts(const json_fields& c, architecture& a) {
  if (a.family == "llama") return;
  a.experts = c.count(c.has("num_experts") ? "num_experts" : "num_local_experts", nullptr, is_qwen(a) ? 0 : 1, 10000);
  a.expert_hidden = is_qwen(a) ? c.count("moe_intermediate_size") : a.dense_hidden;
  a.router.k = c.count("num_experts_per_tok", nullptr, 1, a.experts > 0 ? a.experts : longest);
  a.router.normalize = a.family == "granitemoe" || a.family == "mixtral" || c.flag("norm_topk_prob");
  if (a.family == "qwen2_moe") a.shared_hidden = c.count("shared_expert_intermediate_size", nullptr, 0);
}

bool has_experts(const json_fields& c, const architecture& a, std::int64_t layer) {
  if (!is_qwen(a)) return a.experts > 0;
  const std::vector<json> dense = c.list("mlp_only_layers");
  return a.experts > 0 && (layer + 1) % c.count("decoder_sparse_step", 1) == 0 &&
         std::ranges::count(dense, json(layer)) == 0;
}

std::optional<std::int64_t> window_of(const json_fields& c, const architecture& a, std::int64_t layer) {
  const bool is_null = c.all().contains("sliding_window") && !c.has("sliding_window");
  bool slides = is_qwen(a) ? c.flag("use_sliding_window") && !is_null : c.has("sliding_window");
  if (slides && !is_qwen(a) && a.family != "mixtral") c.refuse("sliding_window", a.family + " has no window");
  const json types = c.list("layer_types");
  if (c.has("layer_types")) {
    const json type = std::ssize(types) > layer ? types[static_cast<std::size_t>(layer)] : json();
    const bool is_chosen = a.family == "qwen2_moe" && type == "full_attention";
    if (!is_chosen && type != (slides ? "sliding_attention" : "full_attention"))
      c.refuse("layer_types",
               "it must have full_attention for each layer, or sliding_attention where there is a window");
    slides = type == "sliding_attention";
  } else if (a.family == "qwen2_moe") {
    slides = slides && layer % 2 == 0 && layer < c.count("max_window_layers", 28, 0);
  }
  return slides ? std::optional(c.count("sliding_window", 4096, 1, longest)) : std::nullopt;
}

block_rules read_rules(const json_fields& c, const architecture& a) {
  block_rules rules;
  rules.head_width = c.count("head_dim", a.width / a.heads, 2, 10000);
  if (rules.head_width % 2 != 0) c.refuse("head_dim", "a head's width must be even");
  rules.epsilon = c.positive("rms_norm_eps", a.family == "mixtral" || a.family == "olmoe" ? 1e-5 : 1e-6);
  if (a.family == "qwen3_moe") rules.normalizes = qk_norm::of_each_head;
  if (a.family == "olmoe") rules.normalizes = qk_norm::across_heads;
  if (a.family == "olmoe" && c.has("clip_qkv")) rules.clip = c.positive("clip_qkv");
  if (a.family == "granitemoe") {
    rules.attention_multiplier = c.positive("attention_multiplier", 1);
    rules.residual_multiplier = c.positive("residual_multiplier", 1);
  }
  return rules;
}

}  // namespace

architecture read_architecture(const std::filesystem::path& folder, bool is_trained) {
  const json_fields c(folder / "config.json");
  architecture a;
  if (!c.has("model_type")) c.refuse("model_type", "it must name the model's family");
  a.family = c.one_of("model_type", {"granitemoe", "llama", "mixtral", "olmoe", "qwen2_moe", "qwen3_moe"});
  refuse_unimplemented(c, a, is_trained);
  if (const char* name = c.has("dtype") ? "dtype" : "torch_dtype"; c.has(name))
    a.dtype = c.one_of(name, {"float32", "bfloat16", "float16"});
  const json lengths{{"mixtral", 131072}, {"olmoe", 4096}, {"qwen2_moe", 32768}, {"qwen3_moe", 32768}};
  a.max_length = c.count("max_position_embeddings", lengths.value(a.family, 2048), 2, longest);
  a.vocabulary = c.count("vocab_size", nullptr, 1, 10'000'000);
  a.width = c.count("hidden_size");
  a.heads = c.count("num_attention_heads", nullptr, 1, 10000);
  const json groups{{"mixtral", 8}, {"qwen2_moe", 16}, {"qwen3_moe", 4}};
  a.key_value_heads = c.count("num_key_value_heads",
                              c.all().contains("num_key_value_heads") ? a.heads : groups.value(a.family, a.heads));
  if (a.heads % a.key_value_heads != 0) c.refuse("num_key_value_heads", "it must divide num_attention_heads");
  a.dense_hidden = c.count("intermediate_size");
  read_experts(c, a);
  a.output_bias = a.family != "mixtral" && a.family != "qwen2_moe" && c.flag("attention_bias");
  a.qkv_bias = a.family == "qwen2_moe" ? c.flag("qkv_bias", true) : a.output_bias;
  a.tied = c.flag("tie_word_embeddings");
  const json usual_padding = a.family == "olmoe" && !c.all().contains("pad_token_id") ? 1 : -1;
  a.padding_token = c.count("pad_token_id", usual_padding, -1, a.vocabulary - 1);
  if (a.family == "granitemoe") {
    a.embedding_multiplier = c.positive("embedding_multiplier", 1);
    a.logits_divisor = c.positive("logits_scaling", 1);
  }
  block_rules rules = read_rules(c, a);
  read_rope(c, rules.head_width, a);
  for (std::int64_t layer = 0, layers = c.count("num_hidden_layers", nullptr, 1, 1000); layer < layers; ++layer) {
    rules.window = window_of(c, a, layer);
    rules.has_experts = has_experts(c, a, layer);
    a.blocks.push_back(rules);
  }
  return a;
}

}  // namespace causal_lm
