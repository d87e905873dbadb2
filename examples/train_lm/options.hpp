#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/settings.hpp"
#include "train_lm/model.hpp"

namespace lm {

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  std::string text;
  architecture shape;
  training_recipe training;
  std::int64_t batch = 12;
  std::string alphabet;
  std::uint64_t text_hash = 0;

  GSHARD_FIELDS(text, shape, training, batch, alphabet, text_hash)
};

struct options {
  lm::recipe recipe;
  run_flags flags;
  std::int64_t sample = 300;
  std::string prompt;
  double temperature = 0.8;
};

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace lm
