#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "causal_lm/architecture.hpp"
#include "causal_lm/pretrained.hpp"
#include "common/settings.hpp"

namespace causal_lm {

struct lora_recipe {
  std::int64_t rank = 0;  // none, so that every weight is trained
  double alpha = 0;
  bool adapts_experts = false;

  GSHARD_FIELDS(rank, alpha, adapts_experts)
};

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  std::string pretrained;
  std::uint64_t pretrained_hash = 0;
  std::string text;
  std::uint64_t text_hash = 0;
  bool text_is_ids = false;
  std::string weights = "exact";
  lora_recipe lora;
  common::training_recipe training{"", "adamw", 100, 1, 10, 2e-4, 0, 0, 0, {50}};
  std::int64_t batch = 0;
  std::int64_t context = 0;
  bool in_order = false;

  GSHARD_FIELDS(pretrained, pretrained_hash, text, text_hash, text_is_ids, weights, lora, training, batch, context,
                in_order)
};

/// Each overrides generation_config.json.
struct generation_flags {
  std::optional<std::int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
};

enum class task : std::uint8_t { train, generate, evaluate, benchmark, tokenize, convert };

struct options {
  causal_lm::recipe recipe;
  common::run_flags flags;
  long_splits splits;
  causal_lm::task task = task::train;
  /// What the folder says.
  architecture shape;
  file_shapes in_file;

  /// The flags that name a task.
  bool benchmarks = false;
  bool tokenizes = false;

  std::string input;  // the file that was named
  bool uses_ids = false;
  std::optional<std::string> prompt;
  generation_flags generation;
  bool held_out = false;
  std::string logits;
  std::string export_to;
  bool rounds_merge = false;  // to the --dtype that was given
  std::int64_t repeats = 3;

  /// Nothing if the weights are trained or only converted, or are exact and gathered for each use.
  [[nodiscard]] std::optional<gs::packing> packing() const {
    if (recipe.weights != "exact") return recipe.weights == "int8" ? gs::packing::int8 : gs::packing::int4;
    const bool changes = task == task::convert || (task == task::train && recipe.lora.rank == 0);
    return changes || flags.split_weights ? std::nullopt : std::optional(gs::packing::exact);
  }

  [[nodiscard]] bool merges_in_float() const { return recipe.lora.rank > 0 && !rounds_merge; }
};

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace causal_lm
