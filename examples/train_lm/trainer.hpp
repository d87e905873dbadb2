#pragma once

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <span>
#include <vector>

#include "common/training_loop.hpp"
#include "train_lm/alphabet.hpp"
#include "train_lm/options.hpp"
#include "train_lm/sample.hpp"

namespace lm {

/// What the ranks of one process share.
struct job : options {
  alphabet letters;
  std::span<const std::int32_t> training;
  std::span<const std::int32_t> held_out;
  std::vector<std::int32_t> prompt_ids;
  bool text_changed;
};

/// One rank's run, with activations of type T.
template <class T>
class trainer {
 public:
  trainer(const Mesh& mesh, const job& work) : mesh_(mesh), work_(&work), state_(fresh_state(mesh, work)) {
    if (work.flags.resume_from) work.flags.load_last(state_);
    state_.recipe = work.recipe;
  }

  void run() {
    announce(mesh_, work_->flags, count_of(state_.weights));
    if (work_->text_changed) say(mesh_, "warning: the text is not the one that the checkpoint was trained on");
    const training_task task{
        [this](gs::random::key key) { return learn(key); }, [this] { return held_out_loss(); },
        [this](gs::checkpoint_series& series) { series.save_in_background(state_.loop.step, state_); }};
    if (train(mesh_, work_->flags, state_.recipe.training, state_.loop, task)) sample();
  }

 private:
  using W = gs::accumulator_t<T>;
  using text_stream = gs::batch_stream<std::int32_t, Mesh, gs::spec_of<token_ids>>;

  struct state {
    lm::recipe recipe;
    loop_state loop;
    transformer<W> weights;
    gs::optimizer optimizer;
    text_stream data;

    GSHARD_FIELDS(recipe, loop, weights, optimizer, data)
  };

  /// An example is the window that starts at any character.
  static state fresh_state(const Mesh& mesh, const job& work) {
    const recipe& r = work.recipe;
    auto weights = initial_weights<W>(mesh, r.shape, r.training.key_for(purpose::weights));
    gs::optimizer optimizer = optimizer_for(weights, r.training);
    const auto read = [text = work.training](std::int64_t start, std::span<std::int32_t> window) {
      std::copy_n(text.begin() + start, window.size(), window.begin());
    };
    // A run that only samples has no text.
    const std::int64_t windows = std::max<std::int64_t>(std::ssize(work.training) - r.shape.context, 1);
    return {
        r,
        {0, r.training.key_for(purpose::steps)},
        std::move(weights),
        std::move(optimizer),
        text_stream(mesh, {r.batch, r.shape.context + 1}, windows, read, {.key = r.training.key_for(purpose::order)})};
  }

  batch_result learn(gs::random::key key) {
    const recipe& r = state_.recipe;
    const pass how{key, r.training.dropout, r.shape.capacity_factor, work_->flags.remat};
    const token_ids text = state_.data.next();
    return descend(state_.weights, state_.optimizer, static_cast<double>(r.batch * r.shape.context),
                   [&](const transformer<W>& w) { return loss_of<T>(w, text, how); });
  }

  /// The mean over the held-out text, cut into windows that do not overlap, or over its first million characters. No
  /// token is dropped, so a prediction cannot depend on the tokens after it.
  [[nodiscard]] double held_out_loss() const {
    const recipe& r = state_.recipe;
    const std::int64_t windows =
        std::clamp<std::int64_t>(1'000'000 / r.shape.context, 1, (std::ssize(work_->held_out) - 1) / r.shape.context);
    const auto read = [&](std::int64_t number, std::span<std::int32_t> window) {
      std::ranges::fill(window, -1);
      if (number < windows)
        std::copy_n(work_->held_out.begin() + number * r.shape.context, window.size(), window.begin());
    };
    text_stream text(mesh_, {r.batch, r.shape.context + 1}, windows + r.batch, read, {.prefetch = false});
    double total = 0;
    while (text.position() < windows) {
      const auto real = static_cast<double>(std::min(r.batch, windows - text.position()));
      total += real * static_cast<double>(gs::item(loss_of<T>(state_.weights, text.next(), {}).second.cross_entropy));
    }
    return total / static_cast<double>(windows);
  }

  void sample() const {
    std::vector<std::int32_t> text = work_->prompt_ids;
    if (mesh_.rank() == 0 && work_->sample > 0) std::cout << work_->prompt;
    for (std::int64_t i = 0; i < work_->sample && !is_interrupted(mesh_); ++i) {
      const auto key =
          gs::random::fold_in(state_.recipe.training.key_for(purpose::samples), static_cast<std::uint64_t>(i));
      text.push_back(next_token<T>(state_.weights, text, {}, work_->temperature, key));
      if (mesh_.rank() == 0) std::cout << work_->letters[text.back()] << std::flush;
    }
    if (mesh_.rank() == 0 && work_->sample > 0) std::cout << '\n';
  }

  Mesh mesh_;
  const job* work_;
  state state_;
};

}  // namespace lm
