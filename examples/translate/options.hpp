#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/settings.hpp"
#include "translate/batches.hpp"
#include "translate/published.hpp"

namespace translate {

/// The one or two files of each language pair.
using file_lists = std::vector<std::vector<std::string>>;

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  std::string files = "{}";  // JSON, since a checkpoint's lists must be as long as the tree's
  architecture shape;
  training_recipe training{"float", "adafactor", 3200, 1, 200, 0.03, 0, 0.1, 0};
  sampling batches;
  std::int64_t max_length = 128;
  double capacity_factor = 1.25;
  double label_smoothing = 0.1;
  std::string source_pieces;
  std::string target_pieces;
  std::uint64_t data_hash = 0;

  gs::zero_if_absent<std::array<std::int64_t, 2>> asked_vocabularies{};  // for the sources and the targets
  GSHARD_FIELDS(files, shape, training, batches, max_length, capacity_factor, label_smoothing, source_pieces,
                target_pieces, data_hash, asked_vocabularies)
};

struct options {
  translate::recipe recipe;
  run_flags flags;
  file_lists train;
  file_lists valid;
  bool translates = false;
  nn::decode_options search{vocabulary::start, vocabulary::end};
  std::string paper = published_models.front().name;

  [[nodiscard]] bool trains() const { return !flags.evaluates && !translates && flags.trains(recipe.training); }
};

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint,
/// from the paper in a dry run, and from a small model if there is no data.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace translate
