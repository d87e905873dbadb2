#pragma once

// Turns Transformers' generation settings into a search, or refuses them by name.

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/generation_fields.hpp"
#include "switch_transformer/options.hpp"

namespace t5 {

using common::json;
using common::json_fields;

/// Fields that only sampling reads, such as temperature, change nothing and are let through.
inline void refuse_other_searches(const json_fields& c) {
  c.require("do_sample", {false});
  c.require("repetition_penalty", {1});
  common::refuse_rare_searches(c);
}

/// It may stand alone in a list.
inline std::int32_t token_in(const json_fields& c, const char* name, std::int32_t fallback, std::int64_t vocabulary) {
  const json given = c.at(name, fallback);
  const json id = given.is_array() && given.size() == 1 ? given.front() : given;
  if (!id.is_number_integer() || id < 0 || id >= vocabulary) c.refuse(name, "it must be one token of the vocabulary");
  return id;
}

inline void read_beam_rules(const json_fields& c, search_settings& s) {
  const json penalty = c.at("length_penalty", s.length_penalty);
  if (!penalty.is_number()) c.refuse("length_penalty", "it must be a number");
  s.length_penalty = penalty;
  const json early = c.one_of("early_stopping", {false, true, "never"});
  if (early.is_string()) {
    s.stops = stopping::when_impossible;
  } else if (early.get<bool>()) {
    s.stops = stopping::when_full;
  }
}

/// Only --generate reads the folder's settings, so they cannot stop training or evaluation.
inline search_settings search_for(const options& o) {
  const architecture& a = o.recipe.shape;
  const generation_file& file = o.recipe.generation.value;
  search_settings s{a.rules.start, a.rules.end};
  s.max_tokens = o.asked.max_tokens.value_or(s.max_tokens);
  s.beams = o.asked.beams.value_or(s.beams);
  if (!o.flags.generates || file.name.empty()) return s;

  const std::string path = o.recipe.pretrained + file.name;
  // The file wins over a checkpoint's copy, or a refused field could not be removed from a fine-tuned run.
  const json_fields c(path,
                      std::filesystem::exists(path) ? common::read_text(path) : common::as_text(file.bytes, path));
  refuse_other_searches(c);
  const char* start = c.has("decoder_start_token_id") ? "decoder_start_token_id" : "bos_token_id";
  if (file.name != "config.json" && c.has(start) && !c.has("eos_token_id"))
    c.refuse("eos_token_id", "without it, Transformers would write on past the end of an answer");
  s.start = token_in(c, start, s.start, a.vocabulary);
  s.end = token_in(c, "eos_token_id", s.end, a.vocabulary);
  if (!o.asked.max_tokens) {
    s.max_tokens = c.has("max_new_tokens") ? c.count("max_new_tokens", nullptr, 1, most_tokens)
                                           : c.count("max_length", s.max_tokens + 1, 2, most_tokens + 1) - 1;
  }
  if (!o.asked.beams) s.beams = c.count("num_beams", s.beams, 1, most_beams);
  if (s.beams > 1) read_beam_rules(c, s);
  const std::int64_t capacity = a.rules.expert_capacity.value;
  if (capacity > 0 && capacity < s.max_tokens && !c.one_of("use_cache", {true, false}).get<bool>())
    c.refuse("use_cache", "without a cache, Transformers drops an answer's tokens past expert_capacity");
  return s;
}

}  // namespace t5
