#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "train_lm/corpus.hpp"
#include "train_lm/options.hpp"
#include "train_lm/progress.hpp"
#include "train_lm/sample.hpp"

namespace lm {

/// What the ranks of one process share.
struct job {
  options flags;
  alphabet letters;
  std::span<const std::int32_t> training;
  std::span<const std::int32_t> held_out;
  std::vector<std::int32_t> prompt;
  bool text_changed;
  const std::atomic<int>* signal;
};

template <class W>
gs::optimizer optimizer_for(const transformer<W>& weights, const recipe& r) {
  const gs::cosine_decay rate{
      .peak = r.learning_rate, .warmup = r.warmup, .steps = std::max(r.steps, r.warmup), .last = r.learning_rate / 10};
  const gs::optimizer_options options{.clip_norm = 1,
                                      .accumulate = r.accumulate,
                                      .decays = [](const std::string& /*path*/, int ndim) { return ndim > 1; }};
  if (r.optimizer == "sgd")
    return {gs::sgd{.learning_rate = rate, .momentum = 0.9, .weight_decay = r.weight_decay / 10}, weights, options};
  if (r.optimizer == "adafactor")
    return {gs::adafactor{.learning_rate = rate, .weight_decay = r.weight_decay * r.learning_rate}, weights, options};
  return {gs::adamw{.learning_rate = rate, .beta2 = 0.99, .weight_decay = r.weight_decay}, weights, options};
}

/// One rank's run, with activations of type T.
template <class T>
class trainer {
 public:
  trainer(const Mesh& mesh, const job& work)
      : mesh_(mesh),
        work_(&work),
        flags_(&work.flags),
        state_(fresh_state(mesh, work)),
        series_(work.flags.checkpoints, work.flags.keep) {
    if (flags_->resume_from) load_last(*flags_, state_);
    state_.run = flags_->run;
  }

  /// False if a signal stopped it, or it was a dry run.
  bool train() {
    const std::int64_t last = std::min(state_.run.steps, flags_->stop_at.value_or(state_.run.steps));
    announce();
    if (state_.step >= last) return true;
    std::optional<progress> display;
    if (mesh_.rank() == 0 && !mesh_.is_dry_run()) display.emplace(flags_->log, state_.step, last);
    bool interrupted = false;
    int skips_in_a_row = 0;
    while (state_.step < last && !interrupted) {
      step_record record = take_step();
      skips_in_a_row = record.skipped ? skips_in_a_row + 1 : 0;
      if (state_.step == last || (flags_->eval_every > 0 && state_.step % flags_->eval_every == 0))
        record.held_out_loss = held_out_loss();
      if (display) display->add(record);
      if (skips_in_a_row == most_skips) give_up();
      interrupted = mesh_.all_reduce(work_->signal->load(), gs::reduce_op::max) != 0;
      const bool is_due = (state_.step % flags_->save_every == 0 && !record.skipped) || state_.step == last;
      if (!flags_->checkpoints.empty() && (is_due || interrupted)) series_.save_in_background(state_.step, state_);
    }
    if (display) display->finish();
    if (mesh_.is_dry_run()) return false;
    finish(interrupted);
    return !interrupted;
  }

  void sample() const {
    std::vector<std::int32_t> text = work_->prompt;
    if (mesh_.rank() == 0 && flags_->sample > 0) std::cout << flags_->prompt;
    for (std::int64_t i = 0; i < flags_->sample && mesh_.all_reduce(work_->signal->load(), gs::reduce_op::max) == 0;
         ++i) {
      const auto key = gs::random::fold_in(key_for(state_.run, purpose::samples), static_cast<std::uint64_t>(i));
      text.push_back(next_token<T>(state_.weights, text, evaluation(), flags_->temperature, key));
      if (mesh_.rank() == 0) std::cout << work_->letters[text.back()] << std::flush;
    }
    if (mesh_.rank() == 0 && flags_->sample > 0) std::cout << '\n';
  }

 private:
  static constexpr int most_skips = 10;

  using W = gs::accumulator_t<T>;
  using text_stream = gs::batch_stream<std::int32_t, Mesh, gs::spec_of<token_ids>>;

  struct state {
    recipe run;
    std::int64_t step;
    gs::random::key key;
    transformer<W> weights;
    gs::optimizer optimizer;
    text_stream data;

    GSHARD_FIELDS(run, step, key, weights, optimizer, data)
  };

  enum class purpose : std::uint8_t { weights, order, steps, samples };

  static gs::random::key key_for(const recipe& r, purpose use) {
    return gs::random::fold_in(gs::random::key(r.seed), static_cast<std::uint64_t>(use));
  }

  /// An example is the window that starts at any character.
  static state fresh_state(const Mesh& mesh, const job& work) {
    const recipe& r = work.flags.run;
    auto weights = initial_weights<W>(mesh, r.shape, key_for(r, purpose::weights));
    gs::optimizer optimizer = optimizer_for(weights, r);
    const auto read = [text = work.training](std::int64_t start, std::span<std::int32_t> window) {
      std::copy_n(text.begin() + start, window.size(), window.begin());
    };
    // A run that only samples has no text.
    const std::int64_t windows = std::max<std::int64_t>(std::ssize(work.training) - r.shape.context, 1);
    return {r,
            0,
            key_for(r, purpose::steps),
            std::move(weights),
            std::move(optimizer),
            text_stream(mesh, {r.batch, r.shape.context + 1}, windows, read, {.key = key_for(r, purpose::order)})};
  }

  template <class... Parts>
  void say(const Parts&... parts) const {
    if (mesh_.rank() == 0) (std::cerr << ... << parts) << '\n';
  }

  void announce() const {
    std::int64_t count = 0;
    gs::tree_for_each([&](const std::string& /*path*/, const auto& weight) { count += weight.size(); }, state_.weights);
    say(count, " weights on ", mesh_, " (", mesh_.transport(), "), with ", gs::backend_name());
    say(mesh_.all_reduce(mesh_.memory().bytes_in_use, gs::reduce_op::max),
        " bytes of weights and optimizer state on a rank");
    if (flags_->resume_from) say("resumed from ", series_.path_of(*flags_->resume_from).string());
    if (work_->text_changed) say("warning: the text is not the one that the checkpoint was trained on");
    if (mesh_.transport() != "threads" && !mesh_.is_dry_run() && mesh_.size() > 1)
      say("Ctrl-C may not leave time to save under mpirun; send it SIGUSR1 instead");
  }

  void finish(bool interrupted) {
    if (interrupted && flags_->checkpoints.empty()) {
      series_ = gs::checkpoint_series(unused_folder());
      series_.save(state_.step, state_);
    }
    series_.wait();
    say("at most ", mesh_.all_reduce(mesh_.memory().peak_bytes, gs::reduce_op::max), " bytes of tensors on a rank");
    if (interrupted || !flags_->checkpoints.empty()) {
      say("saved step ", state_.step, "; go on with --checkpoints ",
          series_.path_of(state_.step).parent_path().string());
    }
  }

  [[noreturn]] void give_up() {
    series_.wait();
    throw std::runtime_error("the run has diverged: the gradients were not finite in " + std::to_string(most_skips) +
                             " steps in a row; try a lower --learning-rate");
  }

  [[nodiscard]] std::string unused_folder() const {
    int number = 1;
    const auto name = [&] { return "train_lm-" + std::to_string(number); };
    while (mesh_.all_reduce(std::filesystem::exists(name()), gs::reduce_op::max)) ++number;
    return name();
  }

  /// No token is dropped, so a prediction cannot depend on the tokens after it.
  [[nodiscard]] pass evaluation() const {
    return {std::nullopt, 0, static_cast<double>(state_.run.shape.experts), false};
  }

  step_record take_step() {
    const auto start = std::chrono::steady_clock::now();
    const recipe& r = state_.run;
    step_record record;
    gs::step_report report;
    for (std::int64_t i = 0; i < r.accumulate; ++i) {
      const auto key = gs::random::fold_in(state_.key, static_cast<std::uint64_t>(state_.step * r.accumulate + i));
      const pass how{key, r.dropout, r.shape.capacity_factor, flags_->remat};
      const token_ids text = state_.data.next();
      const auto [loss, gradients, measured] =
          gs::value_and_grad([&](const transformer<W>& w) { return loss_of<T>(w, text, how); }, state_.weights);
      report = state_.optimizer.step(state_.weights, gradients);
      record.loss += static_cast<double>(gs::item(measured.cross_entropy)) / static_cast<double>(r.accumulate);
      for (const auto& loads : measured.loads) record.add_loads(gs::to_vector(loads));
    }
    record.step = ++state_.step;
    record.learning_rate = report.learning_rate;
    record.gradient_norm = report.gradient_norm;
    record.skipped = report.outcome == gs::step_outcome::skipped;
    record.tokens = static_cast<double>(r.accumulate * r.batch * r.shape.context);
    record.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return record;
  }

  /// The mean over the held-out text, cut into windows that do not overlap, or over its first million characters.
  [[nodiscard]] double held_out_loss() const {
    const recipe& r = state_.run;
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
      total += real * static_cast<double>(
                          gs::item(loss_of<T>(state_.weights, text.next(), evaluation()).second.cross_entropy));
    }
    return total / static_cast<double>(windows);
  }

  Mesh mesh_;
  const job* work_;
  const options* flags_;
  state state_;
  gs::checkpoint_series series_;
};

}  // namespace lm
