#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/core/stages.hpp"
#include "gshard/train/global_norm.hpp"
#include "gshard/train/impl/adafactor.hpp"
#include "gshard/train/impl/adamw.hpp"
#include "gshard/train/impl/rounded_weights.hpp"
#include "gshard/train/impl/sgd.hpp"
#include "gshard/train/optimizer.hpp"

namespace gshard::detail {

/// A weight's state lives where the weight does.
inline void put_state_on_stage(optimizer_core& self, const std::string& path, stage_mark stage) {
  if (!stage) return;
  for (auto& entry : self.saved.state.value.at(path)) put_on_stage(access::contents(entry.second), stage);
  auto& remainders = self.saved.remainders.value.value;
  if (remainders.contains(path)) put_on_stage(access::contents(remainders.at(path)), stage);
}

GSHARD_DETAIL_INLINE void start_optimizer(optimizer_core& self, const leaves& params) {
  if (self.options.accumulate < 1) {
    fail(error_kind::invalid_argument, optimizer_name, ": accumulate is ", self.options.accumulate,
         ", but must be at least 1");
  }
  if (!(self.options.clip_norm.value_or(1) > 0))
    fail(error_kind::invalid_argument, optimizer_name, ": clip_norm must be positive");
  check_stages_agree(params);
  const auto start = [&](const auto& rule) {
    check_rule(rule);
    check_option("weight_decay", rule.weight_decay);
    for (const leaf& param : params) {
      if (!param.is_weight()) continue;
      if (param.value->placed.partial != 0) {
        fail(error_kind::invalid_argument, optimizer_name, ": the weight '", param.path, "' is partial; all_reduce it");
      }
      variable form = form_of(*param.value);
      form.stage = param.value->stage;
      if (!self.forms.emplace(param.path, std::move(form)).second) {
        fail(error_kind::invalid_argument, optimizer_name, ": two weights have the path '", param.path, '\'');
      }
      const operation_span span(*param.value, optimizer_name);
      weight_state& state = self.saved.state.value[param.path] = start_state(rule, *param.value);
      if (self.options.accumulate > 1) state["gradient"] = zero_state(*param.value);
      if (is_narrow(param.value->type)) self.saved.remainders.value.value[param.path] = zero_state(*param.value);
      put_state_on_stage(self, param.path, param.value->stage);
    }
  };
  std::visit(start, self.rule);
  if (self.forms.empty())
    fail(error_kind::invalid_argument, optimizer_name, ": the tree has no floating-point tensors that are not frozen");
}

/// Leaves out all but the weights that are here, and checks those against the tree that the optimizer was made for.
inline leaves checked_weights(const optimizer_core& self, const char* what, leaves tree) {
  std::erase_if(tree, [](const leaf& part) { return !part.is_weight(); });
  if (tree.size() != self.forms.size()) {
    fail(error_kind::shape, optimizer_name, ": it was made for ", self.forms.size(), " weights, but there are ",
         tree.size(), ' ', what, " that are not frozen");
  }
  for (const leaf& part : tree) {
    const variable& x = part.value->absent == absence::other_stage ? *part.value : values_of(optimizer_name, part);
    const auto form = self.forms.find(part.path);
    if (form == self.forms.end() || form->second.shape != x.shape || form->second.placed != x.placed ||
        form->second.type != x.type) {
      fail(error_kind::shape, optimizer_name, ": it was not made for '", part.path, "' as ", name_of(x.type), x.shape,
           ' ', describe(x.placed, x.ranks->mesh().names), ", which is among the ", what);
    }
    check_same_mesh(optimizer_name, form->second, x);
    if (form->second.stage == x.stage) continue;
    fail(error_kind::invalid_argument, optimizer_name, ": '", part.path,
         "' is not on the stage that it was made for, among the ", what,
         "; call keep_on_stage before making the optimizer");
  }
  std::erase_if(tree, [](const leaf& part) { return part.value->absent == absence::other_stage; });
  return tree;
}

/// Adds to the weighted mean of earlier calls. If that was the last call, it moves the means to `gradients`, and
/// returns true.
inline bool accumulate_gradients(optimizer_core& self, context& ranks, const leaves& weights,
                                 std::vector<variable>& gradients, double batch_weight) {
  if (self.options.accumulate == 1) return true;
  accumulated_weight& so_far = self.saved.batch_weight.value;
  const double earlier = so_far.is_known ? so_far.total : 1;
  so_far = {true, (so_far.is_known ? so_far.total : static_cast<double>(self.saved.accumulated)) + batch_weight};
  const double share = so_far.total > 0 ? 1 / so_far.total : 0;
  const bool is_last = ++self.saved.accumulated >= self.options.accumulate;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    variable& kept = access::held_by(optimizer_name, self.saved.state.value.at(weights[i].path).at("gradient"));
    {
      const array mean = made_writable(kept);
      // A batch that weighs nothing may have a gradient of 0 / 0.
      const array addend = batch_weight > 0 ? converted(optimizer_name, std::move(gradients[i]), mean.type) : mean;
      (mean.type == dtype::f64 ? blend<double> : blend<float>)(mean, earlier * share, addend, batch_weight * share,
                                                               addend, 0);
    }
    if (is_last) gradients[i] = std::exchange(kept, zeros_like(optimizer_name, kept));
    gradients[i].stage = kept.stage = weights[i].value->stage;
  }
  if (!is_last) return false;
  self.saved.accumulated = 0;
  ranks.agree("an optimizer's update, whose batch weights must be the same on every rank", ranks.mesh().all_axes(),
              std::bit_cast<std::uint64_t>(std::exchange(so_far, {}).total));
  return true;
}

/// A rule works in float or double.
template <class Rule>
void update_weight(optimizer_core& self, const Rule& rule, const leaf& part, weight_update update) {
  variable& weight = *part.value;
  const dtype wide = accumulator_of(weight.type);
  update.gradient = converted(optimizer_name, std::move(update.gradient), wide);
  const auto apply = [&](const array& exact) {
    update.weight = exact;
    wide == dtype::f64 ? apply_rule<double>(rule, update) : apply_rule<float>(rule, update);
  };
  if (wide == weight.type) return apply(made_writable(weight));
  with_floating(weight.type, [&]<class T>(T /*type*/) {
    if constexpr (is_narrow(dtype_of<T>))
      update_rounded_weight<T>(weight, self.saved.remainders.value.value.at(part.path), apply);
  });
}

/// Past this norm the squares that AdamW and Adafactor keep would be infinite for good.
inline double largest_usable_norm(const optimizer_core& self) {
  const bool has_floats =
      std::ranges::any_of(self.forms, [](const auto& entry) { return entry.second.type != dtype::f64; });
  return has_floats && !std::holds_alternative<sgd>(self.rule) ? 1e19 : HUGE_VAL;
}

inline step_verdict read_verdict(context& ranks, const buffer& verdict) {
  step_verdict found{};
  ranks.space().to_host(&found, verdict.get(), sizeof(found));
  return found;
}

GSHARD_DETAIL_INLINE step_report read_report(const step_ticket& ticket) {
  if (!ticket.verdict) return {step_outcome::accumulated, 0, ticket.learning_rate};
  const step_verdict found = read_verdict(*ticket.ranks, ticket.verdict);
  return {found.is_skipped ? step_outcome::skipped : step_outcome::updated, found.gradient_norm,
          ticket.ranks->space().is_dry() ? ticket.learning_rate : found.schedule.learning_rate};
}

inline void count_unread(optimizer_core& self, index_t skips) {
  self.saved.updates += std::exchange(self.unread, {}).count - skips;
  self.saved.skipped += skips;
}

GSHARD_DETAIL_INLINE optimizer_state& caught_up(optimizer_core& self) {
  if (const buffer& last = self.unread.last_verdict)
    count_unread(self, read_verdict(*self.forms.begin()->second.ranks, last).skips);
  return self.saved;
}

/// The unread steps, with this one as the last.
inline unread_steps with_verdict(const optimizer_core& self, const array& squares, const step_schedule& next) {
  executor& space = squares.space();
  const unread_steps& so_far = self.unread;
  unread_steps steps{so_far.count + 1, so_far.schedules, space.allocate(optimizer_name, sizeof(step_verdict))};
  if (so_far.count == 1) steps.schedules = space.allocate(optimizer_name, most_unread_steps * sizeof(step_schedule));
  space.for_each(
      1, 1,
      verdict_kernel{squares.values<double>(), self.options.clip_norm.value_or(HUGE_VAL), largest_usable_norm(self),
                     so_far.count, next, as<step_schedule>(steps.schedules.get()),
                     as<step_verdict>(so_far.last_verdict.get()), as<step_verdict>(steps.last_verdict.get())});
  return steps;
}

GSHARD_DETAIL_INLINE step_ticket queue_update(optimizer_core& self, const leaves& params, const leaves& given,
                                              double batch_weight) {
  const leaves weights = checked_weights(self, "weights", params);
  const context_ptr& ranks = self.forms.begin()->second.ranks;
  std::vector<variable> gradients;
  for (const leaf& part : checked_weights(self, "gradients", given)) gradients.push_back(*part.value);
  if (self.unread.count == most_unread_steps) caught_up(self);
  const step_schedule next = std::visit(
      [&](const auto& rule) { return schedule_of(rule, self.saved.updates + self.unread.count); }, self.rule);
  check_option("the learning rate", next.learning_rate);
  check_option("the batch's weight", batch_weight);
  const operation_span span(*ranks, optimizer_name);
  if (!accumulate_gradients(self, *ranks, weights, gradients, batch_weight)) {
    ranks->space().report(step_event::accumulated);
    return {ranks, nullptr, next.learning_rate};
  }

  unread_steps steps = with_verdict(self, total_of_squares(optimizer_name, ranks, gradients, true), next);
  const auto update_all = [&](const auto& rule) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const leaf& part = weights[i];
      const bool decays = !self.options.decays || self.options.decays(part.path, part.value->shape.size());
      update_weight(self, rule, part,
                    {{},
                     std::move(gradients[i]),
                     &self.saved.state.value.at(part.path),
                     as<step_verdict>(steps.last_verdict.get()),
                     decays ? rule.weight_decay : 0});
      part.value->stage = self.forms.at(part.path).stage;
      put_state_on_stage(self, part.path, part.value->stage);
    }
  };
  std::visit(update_all, self.rule);
  self.unread = std::move(steps);
  ranks->space().report(step_event::updated);
  return {ranks, self.unread.last_verdict, next.learning_rate};
}

GSHARD_DETAIL_INLINE step_report step_optimizer(optimizer_core& self, const leaves& params, const leaves& given,
                                                double batch_weight) {
  caught_up(self);  // so that this step's report is all that the counts lack
  const step_report report = read_report(queue_update(self, params, given, batch_weight));
  count_unread(self, report.outcome == step_outcome::skipped ? 1 : 0);
  return report;
}

}  // namespace gshard::detail
