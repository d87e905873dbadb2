#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/settings.hpp"
#include "common/tokenized_text.hpp"
#include "switch_transformer/architecture.hpp"
#include "switch_transformer/search_settings.hpp"

namespace t5 {

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  common::text_recipe text;
  std::string pretrained;
  architecture shape;
  common::training_recipe training{"float", "adafactor", 3000, 1, 200, 0.03, 0, 0, 0};
  std::int64_t batch = 32;
  std::int64_t context = 64;
  std::int64_t groups = 4;
  double capacity_factor = 1.25;
  double expert_dropout = 0;
  // Of the pretrained folder.
  gshard::zero_if_absent<std::string> added_tokens{};
  gshard::zero_if_absent<generation_file> generation{};

  GSHARD_FIELDS(text, pretrained, shape, training, batch, context, groups, capacity_factor, expert_dropout,
                added_tokens, generation)
};

struct options {
  t5::recipe recipe;
  common::run_flags flags;
  search_flags asked;
  search_settings search;
  std::string logits;
};

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint,
/// from Switch-C in a dry run, and from a small model if there is no text.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace t5
