#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/nn/cross_entropy.hpp"
#include "gshard/ops/impl/index_check.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

/// The target distribution, over this rank's classes.
template <class A>
struct class_targets {
  const index_t* labels;
  interval classes;
  A on_label;
  A on_each;

  /// -1 if this rank does not have it.
  [[nodiscard]] GSHARD_FUNCTION index_t column(index_t row) const {
    return labels[row] < classes.offset || labels[row] - classes.offset >= classes.size ? -1
                                                                                        : labels[row] - classes.offset;
  }
};

/// This rank's part of Σ target · shifted logit.
template <class T>
struct target_logit_kernel {
  using A = accumulator_t<T>;

  class_targets<A> targets;
  shifted_rows<T> logits;
  const A* totals;  // null without smoothing, so that a masked class does not count as 0 · infinity
  A* out;

  GSHARD_FUNCTION void operator()(index_t row) const {
    const index_t column = targets.column(row);
    const A chosen = column < 0 ? 0 : logits(row, column, 1)[0];
    out[row] = targets.on_label * chosen + (totals == nullptr ? 0 : targets.on_each * totals[row]);
  }
};

template <class A>
struct token_loss_op {
  A z_weight;

  GSHARD_FUNCTION A operator()(A log_total, A peak, A target_logit, index_t label) const {
    const A unshifted = unshift_op{}(log_total, peak);
    return label < 0 ? 0 : log_total - target_logit + z_weight * unshifted * unshifted;
  }
};

template <class T>
struct logit_gradient_rows {
  using A = accumulator_t<T>;

  class_targets<A> targets;
  shifted_rows<T> logits;
  const A* log_totals;
  A z_weight;
  const A* incoming;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    if (targets.labels[row] < 0) return {};
    const A dy = incoming[row];
    const A weight = 1 + 2 * z_weight * unshift_op{}(log_totals[row], logits.peaks.values[row]);
    const A even = targets.on_each;
    const pack<A> probabilities = shifted_exp_op{}(logits(row, column, count), uniform_pack(log_totals[row]));
    pack<A> gradient = apply_to_packs([=](A p) { return dy * (weight * p - even); }, probabilities);
    const index_t lane = targets.column(row) - column;
    if (lane >= 0 && lane < count) gradient[static_cast<std::size_t>(lane)] -= dy * targets.on_label;
    return gradient;
  }
};

template <class T>
variable token_loss_variable(const char* operation, const variable& logits, const array& truth,
                             const nn::loss_options& options) {
  using A = accumulator_t<T>;
  const operation_span span(logits, operation);
  const int last = logits.shape.size() - 1;
  const index_t classes = logits.shape[last];
  check_same_mesh(operation, logits, truth);
  if (with_unit_dim(truth, last).shape != with_size(logits.shape, last, 1)) {
    fail(error_kind::shape, operation, ": the logits are ", logits.shape, ", but the labels are ", truth.shape);
  }
  const bool in_range = options.label_smoothing >= 0 && options.label_smoothing <= 1 && options.z_loss >= 0;
  if (!in_range)
    fail(error_kind::invalid_argument, operation, ": label_smoothing must be from 0 to 1, and z_loss at least 0");
  check_index_range(operation, truth, any_negative, classes);
  const class_targets<A> targets{
      truth.values<index_t>(),
      {logits.local.offset[last], logits.local.shape[last]},
      static_cast<A>(1 - options.label_smoothing),
      static_cast<A>(options.label_smoothing / static_cast<double>(std::max<index_t>(classes, 1)))};
  const auto z_weight = static_cast<A>(options.z_loss);

  const around_dim sizes = around_dim::of(logits.local.shape, last);
  const array peaks = statistic_like(operation, logits, last, dtype_of<A>);
  const array log_totals = squeezed(statistic_like(operation, logits, last, dtype_of<A>), last);
  const shifted_rows<T> shifted{rows_of<T>(logits), {peaks.values<A>(), sizes}};
  run_row_steps(operation, logits, last, folding<maximum_op, A>(shifted.x, peaks),
                folding<add_op, A>(exponential_rows<T>{shifted}, log_totals, log_if{true}));

  array losses = uninitialized_like(operation, truth, dtype_of<A>);
  const bool smooths = options.label_smoothing > 0;
  if (smooths) fold_rows<add_op>(logits.space(), sizes.outer, sizes.length, shifted, losses.values<A>());
  logits.space().for_each(
      losses.local.size(), 1,
      target_logit_kernel<T>{targets, shifted, smooths ? losses.values<A>() : nullptr, losses.values<A>()});
  losses = all_reduced(operation, std::move(losses), logits.placed[last].set(), reduce_op::sum);
  map<A, A, A, A, index_t>(logits.space(), token_loss_op<A>{z_weight}, losses.data(), log_totals.data(),
                           squeezed(peaks, last).data(), losses.data(), truth.data());

  // `targets` points into the labels, which the rule keeps for it.
  return recorded(std::move(losses), {source_of(logits)}, [=, x = array(logits), kept = truth](pullback& back) {
    const array dy = back.take();
    const array dx = x.can_donate() ? x : uninitialized_like(operation, x, x.type);
    write_rows<T>(
        dx,
        logit_gradient_rows<T>{
            targets, {rows_of<T>(x), {peaks.values<A>(), sizes}}, log_totals.values<A>(), z_weight, dy.values<A>()});
    back.give(0, dx);
  });
}

}  // namespace gshard::detail
