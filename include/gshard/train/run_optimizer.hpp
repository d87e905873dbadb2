#pragma once

#include <cmath>
#include <utility>
#include <variant>
#include <vector>

#include "gshard/ops/read.hpp"
#include "gshard/train/adafactor.hpp"
#include "gshard/train/adamw.hpp"
#include "gshard/train/global_norm.hpp"
#include "gshard/train/sgd.hpp"

namespace gshard::detail {

template <class>
void start_optimizer(optimizer_core& self, const leaves& params) {
  if (self.options.accumulate < 1) {
    fail(error_kind::invalid_argument, optimizer_name, ": accumulate is ", self.options.accumulate,
         ", but must be at least 1");
  }
  if (!(self.options.clip_norm.value_or(1) > 0))
    fail(error_kind::invalid_argument, optimizer_name, ": clip_norm must be positive");
  const auto start = [&](const auto& rule) {
    check_rule(rule);
    check_option("weight_decay", rule.weight_decay);
    for (const leaf& param : params) {
      if (!param.is_weight()) continue;
      if (param.value->placed.partial != 0) {
        fail(error_kind::invalid_argument, optimizer_name, ": the weight '", param.path, "' is partial; all_reduce it");
      }
      if (!self.forms.emplace(param.path, form_of(*param.value)).second) {
        fail(error_kind::invalid_argument, optimizer_name, ": two weights have the path '", param.path, '\'');
      }
      const operation_span span(*param.value, optimizer_name);
      weight_state& state = self.saved.state.value[param.path] = start_state(rule, *param.value);
      if (self.options.accumulate > 1) state["gradient"] = zero_state(*param.value);
    }
  };
  std::visit(start, self.rule);
  if (self.forms.empty())
    fail(error_kind::invalid_argument, optimizer_name, ": the tree has no floating-point tensors");
}
GSHARD_DETAIL_COMPILED(start_optimizer<>)

/// Leaves out all but the weights, and checks those against the tree that the optimizer was made for.
template <class = void>
leaves checked_weights(const optimizer_core& self, const char* what, leaves tree) {
  std::erase_if(tree, [](const leaf& part) { return !part.is_weight(); });
  if (tree.size() != self.forms.size()) {
    fail(error_kind::shape, optimizer_name, ": it was made for ", self.forms.size(), " weights, but there are ",
         tree.size(), ' ', what);
  }
  for (const leaf& part : tree) {
    const array& x = *part.value;
    const auto form = self.forms.find(part.path);
    if (form == self.forms.end() || form->second.shape != x.shape || form->second.placed != x.placed ||
        form->second.type != x.type) {
      fail(error_kind::shape, optimizer_name, ": it was not made for '", part.path, "' as ", name_of(x.type), x.shape,
           ' ', describe(x.placed, x.ranks->mesh().names), ", which is among the ", what);
    }
    check_same_mesh(optimizer_name, form->second, x);
  }
  return tree;
}

/// Adds to the sums of earlier calls. If that was the last call, it gives the totals and clears the sums.
template <class = void>
bool accumulate_gradients(optimizer_core& self, const leaves& weights, std::vector<array>& gradients) {
  if (self.options.accumulate == 1) return true;
  const bool is_last = ++self.saved.accumulated >= self.options.accumulate;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    variable& total = access::held_by(optimizer_name, self.saved.state.value.at(weights[i].path).at("gradient"));
    const dtype type = total.type;
    total = added(optimizer_name, std::move(total), converted(optimizer_name, std::move(gradients[i]), type));
    if (is_last) gradients[i] = std::exchange(total, zeros_like(optimizer_name, total));
  }
  return is_last;
}

/// A bfloat16 weight is updated as a float.
template <class Rule>
void update_weight(const Rule& rule, variable& weight, weight_update update) {
  const dtype wide = accumulator_of(weight.type);
  update.weight = wide == weight.type ? made_writable(weight) : converted(optimizer_name, weight, wide);
  update.gradient = converted(optimizer_name, std::move(update.gradient), wide);
  wide == dtype::f64 ? apply_rule<double>(rule, update) : apply_rule<float>(rule, update);
  weight = converted(optimizer_name, std::move(update.weight), weight.type);
}

template <class>
step_report step_optimizer(optimizer_core& self, const leaves& params, const leaves& given) {
  const leaves weights = checked_weights(self, "weights", params);
  std::vector<array> gradients;
  for (const leaf& part : checked_weights(self, "gradients", given)) gradients.push_back(*part.value);
  step_report report;
  report.learning_rate =
      std::visit([&](const auto& rule) { return rule.learning_rate(self.saved.updates); }, self.rule);
  check_option("the learning rate", report.learning_rate);
  const operation_span span(gradients.front(), optimizer_name);
  if (!accumulate_gradients(self, weights, gradients)) {
    weights.front().value->space().report(step_event::accumulated);
    return report;
  }

  const auto count = static_cast<double>(std::max<index_t>(std::exchange(self.saved.accumulated, 0), 1));
  const array squares = total_of_squares(optimizer_name, gradients.front().ranks, gradients);
  report.gradient_norm = std::sqrt(download<double>(squares, 1).front()) / count;
  report.outcome = std::isfinite(report.gradient_norm) ? step_outcome::updated : step_outcome::skipped;
  if (report.outcome == step_outcome::skipped) {
    ++self.saved.skipped;
    return report;
  }
  const double limit = self.options.clip_norm.value_or(HUGE_VAL);
  const double scale = (report.gradient_norm > limit ? limit / report.gradient_norm : 1) / count;
  const auto update_all = [&](const auto& rule) {
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::string& path = weights[i].path;
      variable* const weight = weights[i].value;
      const bool decays = !self.options.decays || self.options.decays(path, weight->shape.size());
      update_weight(rule, *weight,
                    {{},
                     std::move(gradients[i]),
                     &self.saved.state.value.at(path),
                     scale,
                     report.learning_rate,
                     decays ? rule.weight_decay : 0,
                     self.saved.updates});
    }
  };
  std::visit(update_all, self.rule);
  ++self.saved.updates;
  squares.space().report(step_event::updated);
  return report;
}
GSHARD_DETAIL_COMPILED(step_optimizer<>)

}  // namespace gshard::detail
