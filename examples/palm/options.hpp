#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/settings.hpp"
#include "common/tokenized_text.hpp"
#include "palm/model.hpp"

namespace palm {

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  common::text_recipe text;
  architecture shape;
  common::training_recipe training{"float", "adafactor", 1000, 1, 100, 0.01, 0, 0, 0};
  std::int64_t batch = 8;
  std::int64_t context = 256;

  GSHARD_FIELDS(text, shape, training, batch, context)
};

struct options {
  palm::recipe recipe;
  common::run_flags flags;
  bool compares_pods = false;
  double peak_flops = 0;
  std::int64_t sample = 100;
  std::string prompt;
  double temperature = 0.8;

  [[nodiscard]] gs::mesh_sizes<Mesh> mesh_sizes() const { return {flags.pods, flags.data, flags.model}; }
};

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint,
/// from the largest model in a dry run, and from a small one if there is no text.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace palm
