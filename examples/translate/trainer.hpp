#pragma once

#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include "common/input_lines.hpp"
#include "common/training_loop.hpp"
#include "translate/corpus.hpp"
#include "translate/decode.hpp"
#include "translate/initial_weights.hpp"
#include "translate/options.hpp"

namespace translate {

/// What the ranks of one process share.
struct job : options {
  vocabulary source_pieces;
  vocabulary target_pieces;
  std::vector<example_list> training;
  std::vector<corpus> held_out;
  std::vector<std::string> notes;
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
    for (const std::string& note : work_->notes) say(mesh_, note);
    if (work_->flags.evaluates) report(false);
    if (work_->translates)
      answer_lines(mesh_, [this](const std::vector<std::string>& lines) { return translated(lines); });
    if (work_->flags.evaluates || work_->translates) return;
    announce(mesh_, work_->flags, count_of(state_.weights));
    const training_task task{
        [this](gs::random::key key) { return learn(key); }, [this] { return held_out_loss(work_->held_out); },
        [this] { return probe_loss(); }, state_.recipe.shape.target_vocabulary,
        [this](gs::checkpoint_series& series) { series.save_in_background(state_.loop.step, state_); }};
    if (train(mesh_, work_->flags, state_.recipe.training, state_.loop, task)) report(true);
  }

  void rehearse(const rehearsal& trial) {
    if (trial.fits(mesh_) && work_->trains())
      learn(blank_batch(mesh_, state_.recipe.batches, state_.data.longest()), 1, state_.loop.key);
  }

 private:
  using W = gs::accumulator_t<T>;

  struct state {
    translate::recipe recipe;
    loop_state loop;
    transformer<W> weights;
    gs::optimizer optimizer;
    batch_sampler data;

    GSHARD_FIELDS(recipe, loop, weights, optimizer, data)
  };

  static state fresh_state(const Mesh& mesh, const job& work) {
    const recipe& r = work.recipe;
    auto weights = initial_weights<W>(mesh, r.shape, r.training.key_for(purpose::weights));
    gs::optimizer optimizer = optimizer_for(weights, r.training);
    return {r,
            {0, r.training.key_for(purpose::steps)},
            std::move(weights),
            std::move(optimizer),
            {work.training, r.batches, r.training.key_for(purpose::order)}};
  }

  batch_result learn(gs::random::key key) {
    const batch_rows rows = state_.data.next();
    return learn(place_batch(mesh_, rows, state_.recipe.batches.groups), target_tokens(rows), key);
  }

  batch_result learn(const sentence_batch& given, double tokens, gs::random::key key) {
    const recipe& r = state_.recipe;
    const pass how{key, r.training.dropout, r.capacity_factor, work_->flags.remat};
    return descend(state_.weights, state_.optimizer, tokens,
                   [&](const transformer<W>& w) { return loss_of<T>(w, given, r.label_smoothing, how); });
  }

  /// For each target token, with no smoothing and no token dropped.
  [[nodiscard]] double plain_loss(const batch_rows& rows) const {
    const auto loss =
        loss_of<T>(state_.weights, place_batch(mesh_, rows, std::ssize(rows)), 0, {}).second.cross_entropy;
    return static_cast<double>(gs::item(loss));
  }

  [[nodiscard]] double probe_loss() const {
    constexpr std::size_t most_sentences = 32;
    const example_list& all = work_->training.front();
    const example_list some(all.begin(),
                            all.begin() + static_cast<std::ptrdiff_t>(std::min(most_sentences, all.size())));
    return plain_loss(cut_into_batches(some, state_.recipe.batches.batch_tokens).front());
  }

  /// Held-out sentences are cut at --max-length, since a very long one could take hours.
  [[nodiscard]] token_list bounded(const vocabulary& pieces, const std::string& sentence) const {
    token_list tokens = pieces.encode(sentence);
    tokens.resize(std::min(tokens.size(), static_cast<std::size_t>(state_.recipe.max_length)));
    return tokens;
  }

  /// Nothing if a signal stopped it.
  [[nodiscard]] std::optional<double> held_out_loss(const std::vector<corpus>& corpora) const {
    example_list examples;
    for (const corpus& each : corpora) {
      for (std::size_t i = 0; i < each.sources.size(); ++i) {
        examples.push_back(
            {bounded(work_->source_pieces, each.sources[i]), bounded(work_->target_pieces, each.targets[i])});
      }
    }
    double total = 0;
    double tokens = 0;
    for (const batch_rows& rows : cut_into_batches(examples, state_.recipe.batches.batch_tokens)) {
      if (is_interrupted(mesh_)) return std::nullopt;
      total += target_tokens(rows) * plain_loss(rows);
      tokens += target_tokens(rows);
    }
    return total / tokens;
  }

  /// A translation has at most twice its source's tokens, and ten more. A blank line stays blank.
  [[nodiscard]] std::vector<std::string> translated(const std::vector<std::string>& lines) const {
    example_list examples;
    examples.reserve(lines.size());
    for (const std::string& line : lines) examples.push_back({work_->source_pieces.encode(line), {}});
    std::vector<std::string> found(lines.size());
    for (const batch_rows& rows : cut_into_batches(examples, state_.recipe.batches.batch_tokens)) {
      std::vector<std::int64_t> limits(rows.size());
      std::ranges::transform(rows, limits.begin(), [](const example* e) {
        return e->source.size() == 1 ? 0 : 2 * std::ssize(e->source) + 10;
      });
      const auto best =
          best_outputs(mesh_, decoder<T>(state_.weights, place_batch(mesh_, rows, 1).source), limits, work_->search);
      for (std::size_t i = 0; i < rows.size(); ++i)
        found[static_cast<std::size_t>(rows[i] - examples.data())] = work_->target_pieces.decode(best[i]);
    }
    return found;
  }

  void report(bool with_samples) const {
    constexpr std::size_t samples = 3;
    for (const corpus& each : work_->held_out) {
      const std::optional<double> loss = held_out_loss({each});
      if (!loss) return;
      std::vector<std::string> sources;
      for (std::size_t i = 0; with_samples && i < std::min(samples, each.sources.size()); ++i) {
        const std::string& source = each.sources[i * each.sources.size() / std::min(samples, each.sources.size())];
        if (std::ssize(work_->source_pieces.encode(source)) <= state_.recipe.max_length) sources.push_back(source);
      }
      const std::vector<std::string> targets = translated(sources);
      if (mesh_.rank() != 0) continue;
      std::cout << each.name << ": held-out loss " << std::fixed << std::setprecision(4) << *loss << '\n';
      for (std::size_t i = 0; i < sources.size(); ++i)
        std::cout << "  " << sources[i] << "\n  -> " << targets[i] << '\n';
    }
  }

  Mesh mesh_;
  const job* work_;
  state state_;
};

}  // namespace translate
