#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/any_mesh.hpp"
#include "common/memory_check.hpp"
#include "common/settings.hpp"
#include "common/stop_signals.hpp"

namespace common {

/// What a program learnt from one batch.
struct batch_result {
  double loss = 0;
  double tokens = 0;
  std::vector<std::vector<std::int64_t>> loads;  // of each layer's experts
  gs::step_report report;
};

/// The part of a checkpoint that the loop keeps.
struct loop_state {
  std::int64_t step = 0;
  gs::random::key key{0};

  GSHARD_FIELDS(step, key)
};

/// One rank's side of a program.
struct training_task {
  /// Takes the next batch to the optimizer.
  std::function<batch_result(gs::random::key)> learn;
  /// Nothing if a signal stopped it.
  std::function<std::optional<double>()> held_out_loss;
  /// Of one batch of the training data, always the same, with no update. It shows whether the weights are still sound.
  std::function<double()> probe_loss;
  /// The tokens that the model chooses among.
  std::int64_t vocabulary;
  /// Starts to save everything, with the loop's state and a field `recipe`.
  std::function<void(gs::checkpoint_series&)> save;
};

/// Shows progress, evaluates and saves as the flags say. False if a signal stopped it, or it was a dry run.
bool train(const any_mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
           const training_task& task);

/// Like gs::launch, for body(mesh, T{}, a rehearsal or none) with the recipe's type of activations. The rehearsal
/// comes first, and a run that would not fit in memory is refused.
template <class Mesh, class Body>
int launch(int argc, char** argv, const gs::mesh_sizes<Mesh>& sizes, const training_recipe& r, const Body& body) {
  return with_gentle_signals([&] {
    const auto run = [&](const Mesh& mesh, std::optional<rehearsal> trial) {
      r.with_dtype([&](auto type) { body(mesh, type, trial); });
    };
    return gs::launch<Mesh>(argc, argv, sizes, [&](const Mesh& mesh) {
      check_memory(mesh, run);
      run(mesh, std::nullopt);
    });
  });
}

/// A program's `main`: `run` takes the options that `parse` gives, if it gives any.
template <class Parse, class Run>
int exit_code_of(const char* program, int argc, char** argv, const Parse& parse, const Run& run) {
  try {
    const auto given = parse(argc, argv);
    const int status = given ? run(argc, argv, *given) : 0;
    if (status == 0 && !std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const std::exception& fault) {
    std::cerr << program << ": " << fault.what() << '\n';
    return 1;
  }
}

/// Makes a folder for checkpoints, so that one that cannot be written is refused before any work is spent.
void prepare_folder(const std::string& folder);

template <class Weights>
std::int64_t count_of(const Weights& weights) {
  std::int64_t count = 0;
  gs::tree_for_each([&](const std::string& /*path*/, const auto& weight) { count += weight.size(); }, weights);
  return count;
}

void announce(const any_mesh& mesh, const run_flags& flags, std::int64_t weights);

template <class Weights>
gs::optimizer optimizer_for(const Weights& weights, const training_recipe& r) {
  const gs::cosine_decay rate{.peak = r.learning_rate,
                              .warmup = r.warmup,
                              .steps = std::max({r.steps, r.warmup, std::int64_t{1}}),
                              .last = r.learning_rate / 10};
  const gs::optimizer_options options{.clip_norm = 1,
                                      .accumulate = r.accumulate,
                                      .decays = [](const std::string& /*path*/, int ndim) { return ndim > 1; }};
  if (r.optimizer == "sgd")  // whose momentum multiplies the decay by ten
    return {gs::sgd{.learning_rate = rate, .momentum = 0.9, .weight_decay = r.weight_decay / 10}, weights, options};
  if (r.optimizer == "adafactor")
    return {gs::adafactor{.learning_rate = rate, .weight_decay = r.weight_decay * r.learning_rate}, weights, options};
  return {gs::adamw{.learning_rate = rate, .beta2 = 0.99, .weight_decay = r.weight_decay}, weights, options};
}

/// `loss_of(weights)` gives a `measured_loss`, which is a mean over so many tokens.
template <class Weights, class Loss>
batch_result descend(Weights& weights, gs::optimizer& optimizer, double tokens, const Loss& loss_of) {
  const auto [loss, gradients, measured] = gs::value_and_grad(loss_of, weights);
  batch_result result{0, tokens, {}, optimizer.step(weights, gradients, tokens)};
  result.loss = static_cast<double>(gs::item(measured.cross_entropy));
  for (const auto& loads : measured.loads) result.loads.push_back(gs::to_vector(loads));
  return result;
}

}  // namespace common
