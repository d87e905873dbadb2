#pragma once

// The settings that every training program has.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "common/pass.hpp"

namespace common {

enum class purpose : std::uint8_t { weights, order, steps, samples };

/// Part of a program's recipe, which decides a run's numbers. A checkpoint holds it.
struct training_recipe {
  std::string dtype = "float";
  std::string optimizer = "adamw";
  std::int64_t steps = 600;
  std::int64_t accumulate = 1;
  std::int64_t warmup = 100;
  double learning_rate = 1e-3;
  double weight_decay = 0.1;
  double dropout = 0;
  std::uint64_t seed = 0;

  // These change no number, but a resumed run that forgot them would delete or skip checkpoints.
  gs::zero_if_absent<std::int64_t> save_every{500};
  gs::zero_if_absent<std::int64_t> keep{3};
  GSHARD_FIELDS(dtype, optimizer, steps, accumulate, warmup, learning_rate, weight_decay, dropout, seed, save_every,
                keep)

  [[nodiscard]] gs::random::key key_for(purpose use) const {
    return gs::random::fold_in(gs::random::key(seed), static_cast<std::uint64_t>(use));
  }

  /// Calls use(T{}) with the type of the activations.
  template <class Use>
  void with_dtype(const Use& use) const {
    if (dtype == "double") return use(double{});
    dtype == "bfloat16" ? use(gs::bfloat16{}) : use(float{});
  }
};

/// Where and for how long one start of the program runs.
struct run_flags {
  std::string program;
  int pods = 1;
  int data = gs::rest;
  int expert = 1;
  int model = 1;
  bool split_weights = false;
  bool remat = false;
  std::string checkpoints;
  std::optional<std::int64_t> resume_from;
  bool has_own_data = false;  // and so a model that is worth saving, even with no folder named
  std::optional<std::int64_t> stop_at;
  std::int64_t eval_every = 0;
  std::int64_t eval_tokens = 1000000;
  std::string log;
  bool evaluates = false;
  bool generates = false;
  bool dry_run = false;
  bool json = false;
  std::string topology = "tpu-v3";

  [[nodiscard]] std::int64_t last_step(const training_recipe& r) const {
    return std::min(r.steps, stop_at.value_or(r.steps));
  }
  [[nodiscard]] bool trains(const training_recipe& r) const { return resume_from.value_or(0) < last_step(r); }
  /// Whether it evaluates or trains, rather than only writing.
  [[nodiscard]] bool needs_data(const training_recipe& r) const { return evaluates || (!generates && trains(r)); }

  /// Loads the checkpoint that the run resumes from.
  template <class Tree>
  void load_last(Tree& tree, const gs::load_options& how = {}) const {
    const auto folder = gs::checkpoint_series(checkpoints).path_of(resume_from.value_or(0));
    try {
      gs::load(folder, tree, how);
    } catch (const gs::error& fault) {
      throw std::runtime_error(std::string(fault.what()) +
                               "\nIf another program saved it, choose another folder. If it is damaged, move " +
                               folder.string() + " away to resume from the checkpoint before it.");
    }
  }
};

}  // namespace common
