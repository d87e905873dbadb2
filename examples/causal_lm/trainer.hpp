#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "causal_lm/evaluate.hpp"
#include "common/training_loop.hpp"

namespace causal_lm {

/// Takes one batch of rows to the optimizer.
template <class T>
common::batch_result learn(transformer<T>& w, gs::optimizer& optimizer, const options& o, const token_ids& rows) {
  const auto tokens = static_cast<double>(rows.shape()[0] * (rows.shape()[1] - 1));
  const auto [loss, gradients] = gs::pipeline_value_and_grad<stage>(
      staged_transformer<T>{&o.shape, o.flags.remat, tokens}, w, micro_batches_of(rows, o.splits.micro_batches));
  const gs::step_report report = optimizer.step(w, gradients, tokens);
  return {gs::item(loss), tokens, {}, report};
}

template <class T>
struct training_state {
  causal_lm::recipe recipe;
  common::loop_state loop;
  gs::without_frozen<transformer<T>> weights;
  gs::optimizer optimizer;
  row_stream data;

  GSHARD_FIELDS(recipe, loop, weights, optimizer, data)
};

/// On the whole sequences in the first nine tenths of the text. False if a signal stopped it.
template <class T>
bool fine_tune(transformer<T>& w, const options& o, const recipe& r, const token_list& tokens) {
  const Mesh mesh = w.norm.mesh();
  const sequences text{std::span(tokens).first(first_held_out(tokens)), r.context};
  const sequences held_out = scored_part(tokens, true, o);
  const auto stream = [&](std::int64_t rows) {
    const auto order = r.in_order ? std::nullopt : std::optional(r.training.key_for(common::purpose::order));
    return row_stream(mesh, {rows, r.context + 1}, text.predicted() / r.context, text, {order, false});
  };
  gs::optimizer optimizer = common::optimizer_for(w, r.training);
  training_state<T> state{
      r, {0, r.training.key_for(common::purpose::steps)}, {std::move(w)}, std::move(optimizer), stream(r.batch)};
  if (o.flags.resume_from) o.flags.load_last(state);
  state.recipe = r;
  transformer<T>& weights = state.weights.value;
  common::announce(mesh, o.flags, common::count_of(weights));

  const auto held_out_loss = [&] { return mean_loss(weights, o, held_out); };
  if (!o.flags.resume_from && o.flags.trains(r.training))
    common::say(mesh, "held-out loss ", held_out_loss().value_or(NAN), " before training");
  const auto probe_loss = [&] {
    return total_loss(weights, o.shape, stream(1).next(), 1) / static_cast<double>(r.context);
  };
  const common::training_task steps{
      [&](gs::random::key /*unused*/) { return learn(weights, state.optimizer, o, state.data.next()); }, held_out_loss,
      probe_loss, o.shape.vocabulary, [&](gs::checkpoint_series& series) { series.save(state.loop.step, state); }};
  const bool finished = common::train(mesh, o.flags, r.training, state.loop, steps);
  w = std::move(weights);
  return finished;
}

}  // namespace causal_lm
