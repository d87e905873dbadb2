#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "common/settings.hpp"

namespace common {

/// What a program learnt from one batch.
struct batch_result {
  double loss = 0;
  double tokens = 0;
  std::vector<std::vector<std::int64_t>> loads;  // of each layer's experts
  gs::step_report report;
};

/// What a loss function gives beside the loss that is differentiated.
template <class W>
struct measures {
  tensor<W> cross_entropy;
  std::vector<tensor<std::int64_t, whole>> loads;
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
  std::function<double()> held_out_loss;
  /// Starts to save everything, with the loop's state and a field `recipe`.
  std::function<void(gs::checkpoint_series&)> save;
};

/// Shows progress, evaluates and saves as the flags say. False if a signal stopped it, or it was a dry run.
bool train(const Mesh& mesh, const run_flags& flags, const training_recipe& r, loop_state& state,
           const training_task& task);

/// Like gs::launch, with signals that stop training gently.
int launch(int argc, char** argv, const run_flags& flags, const std::function<void(const Mesh&)>& body);

/// A collective: whether any rank has had such a signal.
bool is_interrupted(const Mesh& mesh);

template <class... Parts>
void say(const Mesh& mesh, const Parts&... parts) {
  if (mesh.rank() == 0) (std::cerr << ... << parts) << '\n';
}

template <class Weights>
std::int64_t count_of(const Weights& weights) {
  std::int64_t count = 0;
  gs::tree_for_each([&](const std::string& /*path*/, const auto& weight) { count += weight.size(); }, weights);
  return count;
}

void announce(const Mesh& mesh, const run_flags& flags, std::int64_t weights);

template <class Weights>
gs::optimizer optimizer_for(const Weights& weights, const training_recipe& r) {
  const gs::cosine_decay rate{.peak = r.learning_rate,
                              .warmup = r.warmup,
                              .steps = std::max({r.steps, r.warmup, std::int64_t{1}}),
                              .last = r.learning_rate / 10};
  const gs::optimizer_options options{.clip_norm = 1,
                                      .accumulate = r.accumulate,
                                      .decays = [](const std::string& /*path*/, int ndim) { return ndim > 1; }};
  if (r.optimizer == "sgd")
    return {gs::sgd{.learning_rate = rate, .momentum = 0.9, .weight_decay = r.weight_decay / 10}, weights, options};
  if (r.optimizer == "adafactor")
    return {gs::adafactor{.learning_rate = rate, .weight_decay = r.weight_decay * r.learning_rate}, weights, options};
  return {gs::adamw{.learning_rate = rate, .beta2 = 0.99, .weight_decay = r.weight_decay}, weights, options};
}

/// `loss_of(weights)` gives a pair of the loss and its `measures`.
template <class Weights, class Loss>
batch_result descend(Weights& weights, gs::optimizer& optimizer, double tokens, const Loss& loss_of) {
  const auto [loss, gradients, measured] = gs::value_and_grad(loss_of, weights);
  batch_result result{0, tokens, {}, optimizer.step(weights, gradients)};
  result.loss = static_cast<double>(gs::item(measured.cross_entropy));
  for (const auto& loads : measured.loads) result.loads.push_back(gs::to_vector(loads));
  return result;
}

}  // namespace common
