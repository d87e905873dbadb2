#include "causal_lm/generation_config.hpp"

#include <algorithm>
#include <filesystem>

#include "common/generation_fields.hpp"

namespace causal_lm {
namespace {

token_list end_tokens(const common::json_fields& c) {
  token_list ends;
  for (const common::json& id : c.at("eos_token_id")) {  // a number is a list of itself
    if (!id.is_number_integer() || id < 0 || id > INT32_MAX)
      c.refuse("eos_token_id", "it must be a token, or a list of them");
    ends.push_back(id);
  }
  return ends;
}

nn::sampling sampling_for(const common::json_fields& c, const generation_flags& asked) {
  const bool samples = asked.temperature ? *asked.temperature > 0 : asked.top_k || asked.top_p || c.flag("do_sample");
  if (!samples) return {.temperature = 0};
  for (const std::string name : {"min_p", "epsilon_cutoff", "eta_cutoff", "top_h", "typical_p"}) {
    if (c.has(name) && c.at(name) != (name == "typical_p" ? 1 : 0))
      c.refuse(name, "remove it, or give --temperature 0");
  }
  if (c.at("top_p", 1) > 1) c.refuse("top_p", "it must be at most 1");
  return {asked.temperature ? *asked.temperature : c.positive("temperature", 1),
          asked.top_k ? *asked.top_k : c.count("top_k", 50, 0, INT32_MAX),
          asked.top_p ? *asked.top_p : c.positive("top_p", 1)};
}

}  // namespace

nn::generate_options generation_for(const options& o) {
  const std::filesystem::path folder = o.recipe.pretrained;
  const common::json_fields config(folder / "config.json");
  const auto own = folder / "generation_config.json";
  const common::json_fields c = std::filesystem::exists(own) ? common::json_fields(own) : config;
  common::refuse_rare_searches(c);
  c.require("num_beams", {1});
  const generation_flags& asked = o.generation;
  nn::generate_options how;
  how.max_length = o.shape.max_length;
  if (asked.max_tokens || c.has("max_new_tokens")) {
    how.max_tokens = asked.max_tokens ? *asked.max_tokens : c.count("max_new_tokens", nullptr, 1, INT32_MAX);
  } else if (c.has("max_length")) {
    how.max_tokens = how.max_length = std::min(how.max_length, c.count("max_length", nullptr, 1, INT32_MAX));
  }
  how.ends = end_tokens(c.has("eos_token_id") ? c : config);
  how.sampling = sampling_for(c, asked);
  how.key = o.recipe.training.key_for(common::purpose::samples);
  how.repetition_penalty = asked.repetition_penalty ? *asked.repetition_penalty : c.positive("repetition_penalty", 1);
  return how;
}

}  // namespace causal_lm
