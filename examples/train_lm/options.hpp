#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "train_lm/model.hpp"

namespace lm {

/// What decides a run's numbers. A checkpoint holds it, so a run resumes with no flags but its folder.
struct recipe {
  std::string text;
  architecture shape;
  std::string dtype = "float";
  std::string optimizer = "adamw";
  std::int64_t steps = 600;
  std::int64_t batch = 12;
  std::int64_t accumulate = 1;
  std::int64_t warmup = 100;
  double learning_rate = 1e-3;
  double weight_decay = 0.1;
  double dropout = 0;
  std::uint64_t seed = 0;
  std::string alphabet;
  std::uint64_t text_hash = 0;

  GSHARD_FIELDS(text, shape, dtype, optimizer, steps, batch, accumulate, warmup, learning_rate, weight_decay, dropout,
                seed, alphabet, text_hash)
};

struct options {
  recipe run;
  int data = gs::rest;
  int expert = 1;
  int model = 1;
  bool split_weights = false;
  bool remat = false;
  std::string checkpoints;
  std::optional<std::int64_t> resume_from;
  std::int64_t save_every = 500;
  std::int64_t keep = 3;
  std::optional<std::int64_t> stop_at;
  std::int64_t eval_every = 0;
  std::string log;
  std::int64_t sample = 300;
  std::string prompt;
  double temperature = 0.8;
};

/// Loads the checkpoint that the run resumes from.
template <class Tree>
void load_last(const options& flags, Tree& tree, const gs::load_options& how = {}) {
  const auto folder = gs::checkpoint_series(flags.checkpoints).path_of(flags.resume_from.value_or(0));
  try {
    gs::load(folder, tree, how);
  } catch (const gs::error& fault) {
    throw std::runtime_error(std::string(fault.what()) + "\nIf it is damaged, move " + folder.string() +
                             " away to resume from the checkpoint before it.");
  }
}

/// Gives nothing once it has printed the help. Flags that are not given take their values from the last checkpoint.
std::optional<options> parse_options(int argc, char** argv);

}  // namespace lm
