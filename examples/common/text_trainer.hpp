#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <iostream>
#include <span>
#include <utility>

#include "common/training_loop.hpp"

namespace common {

inline constexpr const char* changed_text_warning =
    "warning: the text is not the one that the checkpoint was trained on";

/// A text's tokens, of which the last tenth is held out. An example is the window that starts at any of them.
struct text_windows {
  using maker =
      std::function<void(std::int64_t start, std::span<const std::int32_t> window, std::span<std::int32_t> row)>;

  std::span<const std::int32_t> tokens;
  std::int64_t length;
  std::int64_t stride;  // between held-out windows
  std::int64_t row_length = length;
  std::int64_t predicted = stride;  // tokens in a row
  maker make_row = [](std::int64_t /*start*/, auto window, auto row) { std::ranges::copy(window, row.begin()); };

  [[nodiscard]] std::int64_t first_held_out() const { return std::ssize(tokens) * 9 / 10; }

  void read(std::int64_t start, std::span<std::int32_t> row) const {
    make_row(start, tokens.subspan(static_cast<std::size_t>(start), static_cast<std::size_t>(length)), row);
  }
};

/// What one rank's batches took, but for the first, which warms up.
struct work_done {
  double seconds = 0;
  double tokens = 0;
  double flops = 0;
};

/// One rank's training on a text. `Rows` is a batch, and a recipe has the fields `training` and `batch`.
template <class W, class Rows, class Recipe, class Weights>
class text_trainer {
 public:
  using Mesh = gs::mesh_of<Rows>;
  /// A row of -1 is padding.
  using loss_function = std::function<measured_loss<W, Mesh>(const Weights&, const Rows&, const pass&)>;

  /// A checkpoint replaces the weights, if the flags name one.
  text_trainer(Mesh mesh, const Recipe& r, const run_flags& flags, text_windows text, Weights weights,
               loss_function loss_of)
      : mesh_(std::move(mesh)),
        flags_(&flags),
        text_(std::move(text)),
        loss_of_(std::move(loss_of)),
        state_(fresh_state(r, std::move(weights))) {
    if (flags.resume_from) flags.load_last(state_);
    state_.recipe = r;
  }

  [[nodiscard]] const Weights& weights() const { return state_.weights; }
  [[nodiscard]] const work_done& done() const { return done_; }

  /// False if a signal stopped it, or it was a dry run.
  bool run(pass how) {
    announce(mesh_, *flags_, count_of(state_.weights));
    const auto learn_with = [&](gs::random::key key) {
      how.key = key;
      return learn(how);
    };
    const training_task task{
        learn_with, [this] { return held_out_loss(); }, [this] { return probe_loss(); }, state_.recipe.shape.vocabulary,
        [this](gs::checkpoint_series& series) { series.save_in_background(state_.loop.step, state_); }};
    return train(mesh_, *flags_, state_.recipe.training, state_.loop, task);
  }

  void rehearse(const rehearsal& trial, pass how) {
    if (!trial.fits(mesh_) || !flags_->needs_data(state_.recipe.training)) return;
    how.key = state_.loop.key;
    flags_->evaluates ? static_cast<void>(probe_loss()) : static_cast<void>(learn(how));
  }

  /// The mean over the held-out text, or over its start. No token is dropped, so a prediction cannot depend on the
  /// tokens after it. Nothing if a signal stopped it.
  [[nodiscard]] std::optional<double> held_out_loss() const {
    const std::int64_t rows = state_.recipe.batch;
    const std::int64_t first = text_.first_held_out();
    const std::int64_t windows = std::clamp<std::int64_t>(
        flags_->eval_tokens / text_.stride, 1, (std::ssize(text_.tokens) - first - text_.length) / text_.stride + 1);
    const auto read = [&](std::int64_t number, std::span<std::int32_t> row) {
      number < windows ? text_.read(first + number * text_.stride, row) : static_cast<void>(std::ranges::fill(row, -1));
    };
    stream held_out(mesh_, {rows, text_.row_length}, windows + rows, read, {.prefetch = false});
    double total = 0;
    while (held_out.position() < windows) {
      if (is_interrupted(mesh_)) return std::nullopt;
      const auto real = static_cast<double>(std::min(rows, windows - held_out.position()));
      total += real * static_cast<double>(gs::item(loss_of_(state_.weights, held_out.next(), {}).second.cross_entropy));
    }
    return total / static_cast<double>(windows);
  }

  void print_held_out_loss() const {
    const std::optional<double> loss = held_out_loss();
    if (loss && mesh_.rank() == 0) std::cout << "held-out loss " << std::fixed << std::setprecision(4) << *loss << '\n';
  }

 private:
  using stream = gs::batch_stream<std::int32_t, Mesh, gs::spec_of<Rows>>;

  struct state {
    Recipe recipe;
    loop_state loop;
    Weights weights;
    gs::optimizer optimizer;
    stream data;

    GSHARD_FIELDS(recipe, loop, weights, optimizer, data)
  };

  [[nodiscard]] stream training_stream(const Recipe& r, bool prefetches) const {
    // A run that only generates has no text.
    const std::int64_t windows = std::max<std::int64_t>(text_.first_held_out() - text_.length + 1, 1);
    const auto read = [text = text_](std::int64_t start, std::span<std::int32_t> row) { text.read(start, row); };
    return {mesh_, {r.batch, text_.row_length}, windows, read, {r.training.key_for(purpose::order), prefetches}};
  }

  [[nodiscard]] state fresh_state(const Recipe& r, Weights initial) const {
    gs::optimizer optimizer = optimizer_for(initial, r.training);
    return {
        r, {0, r.training.key_for(purpose::steps)}, std::move(initial), std::move(optimizer), training_stream(r, true)};
  }

  [[nodiscard]] double probe_loss() const {
    const Rows rows = training_stream(state_.recipe, false).next();
    return static_cast<double>(gs::item(loss_of_(state_.weights, rows, {}).second.cross_entropy));
  }

  batch_result learn(const pass& how) {
    const auto start = std::chrono::steady_clock::now();
    const double flops = mesh_.flops();
    const Rows rows = state_.data.next();
    batch_result result =
        descend(state_.weights, state_.optimizer, static_cast<double>(state_.recipe.batch * text_.predicted),
                [&](const Weights& w) { return loss_of_(w, rows, how); });
    if (!std::exchange(is_warm_, true)) return result;
    done_.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    done_.tokens += result.tokens;
    done_.flops += mesh_.flops() - flops;
    return result;
  }

  Mesh mesh_;
  const run_flags* flags_;
  text_windows text_;
  loss_function loss_of_;
  state state_;
  work_done done_;
  bool is_warm_ = false;
};

}  // namespace common
