#pragma once

#include "common/json_fields.hpp"

namespace common {

/// Refuses the settings in Transformers' generation_config.json that no program here implements.
inline void refuse_rare_searches(const json_fields& c) {
  c.require("token_healing", {false});
  for (const char* name : {"encoder_repetition_penalty", "guidance_scale", "num_beam_groups", "num_return_sequences"})
    c.require(name, {1});
  for (const char* name : {"min_new_tokens", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "penalty_alpha"})
    c.require(name, {0});
  c.require("min_length", {0, 1});  // the start counts
  for (const char* name :
       {"bad_words_ids", "begin_suppress_tokens", "constraints", "dola_layers", "exponential_decay_length_penalty",
        "force_words_ids", "forced_bos_token_id", "forced_eos_token_id", "max_time", "sequence_bias", "stop_strings",
        "suppress_tokens", "watermarking_config"}) {
    if (c.has(name) && c.at(name) != json::array()) c.refuse(name, "remove it to generate without it");
  }
  if (c.at("cache_implementation") == "quantized") c.refuse("cache_implementation", "the cache is not quantized");
}

}  // namespace common
