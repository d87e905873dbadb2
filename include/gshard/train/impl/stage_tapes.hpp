#pragma once

// The gradients of one pipeline stage. Each micro-batch has its own tape, which goes when its backward pass has run.

#include <cstddef>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/core/impl/backward.hpp"
#include "gshard/core/impl/weight_prefetch.hpp"
#include "gshard/core/stages.hpp"
#include "gshard/train/value_and_grad.hpp"

namespace gshard::detail {

class stage_tapes {
 public:
  stage_tapes(const char* operation, const leaves& params, int axis)
      : operation_(operation),
        ranks_(ranks_of(operation, params)),
        params_(&params),
        axis_(axis),
        prefetch_(prefetch_for(*ranks_, ++ranks_->tapes_started, params)),
        ahead_(*ranks_, prefetch_.get()) {
    for (const leaf& param : params) {
      if (param.is_weight() && param.value->absent != absence::other_stage) weights_.push_back({&param, {}, 0, {}});
    }
    ranks_->space().report(step_event::differentiated);
  }

  /// Records the next micro-batch's forward pass.
  std::vector<variable> forward(std::vector<variable> inputs,
                                function_ref<std::vector<variable>(std::vector<variable>)> run) {
    pass& now = passes_.emplace_back();
    now.record.serial = ++ranks_->tapes_started;
    for (const weight& each : weights_) {
      each.param->value->id = add_value(now.record, values_of(operation_, *each.param));
      now.record.values.back().is_parameter = true;
    }
    for (variable& input : inputs) {
      if (is_floating(input.type)) now.inputs.push_back(input.id = add_value(now.record, input));
    }
    const recording_scope scope(*ranks_, &now.record);
    std::vector<variable> outputs = run(std::move(inputs));
    for (const variable& output : outputs) {
      if (is_floating(output.type)) now.outputs.push_back(source_of(output));
    }
    return outputs;
  }

  /// Takes the gradients of the oldest pass's floating-point outputs to those of its inputs. What ranks have as addends
  /// of a weight's gradient is carried from pass to pass, and summed over them only in the last.
  std::vector<array> backward(std::vector<array> seeds, bool is_last) {
    pass& now = passes_.front();
    for (index_t i = 0; weight & each : weights_) {
      now.record[i].addends = std::exchange(each.addends, {});
      now.record[i++].additions = each.additions;
    }
    backward_pass back(now.record, !is_last);
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      const operation_span span(*ranks_, operation_);
      if (now.outputs[i]) back.add(now.outputs[i], std::move(seeds[i]));
    }
    back.run();
    const operation_span span(*ranks_, operation_);
    back.finish();
    std::vector<array> gradients;
    gradients.reserve(now.inputs.size());
    for (const value_id input : now.inputs) gradients.push_back(back.settled(input.index));
    for (index_t i = 0; weight & each : weights_) {
      each.additions = now.record[i].additions;
      for (array& addend : now.record[i++].addends) collect(each, std::move(addend), is_last);
    }
    passes_.pop_front();
    return gradients;
  }

  /// Replaces each parameter by its gradient.
  void finish() {
    const operation_span span(*ranks_, operation_);
    if (prefetch_) prefetch_->finish();
    auto next = weights_.begin();
    for (const leaf& param : *params_) {
      const bool is_weight_here = next != weights_.end() && next->param == &param;
      replace_by_gradient(operation_, *param.value, is_weight_here ? total_of(*next++) : array{});
    }
  }

 private:
  struct pass {
    tape record;
    std::vector<value_id> inputs;
    std::vector<value_id> outputs;
  };

  struct weight {
    const leaf* param;
    std::vector<array> addends;  // that have yet to be summed over ranks
    index_t additions;
    array total;  // of the rest
  };

  void collect(weight& to, array addend, bool is_last) const {
    if (!is_last && ranks_->spans_ranks(addend.placed.partial)) return to.addends.push_back(std::move(addend));
    addend = reshard(operation_, std::move(addend), to.param->value->placed.summed());
    const auto widened = [&](array x) {
      return converted(operation_, std::move(x), accumulator_of(to.param->value->type));
    };
    to.total = to.total.ranks ? added(operation_, widened(std::move(to.total)), widened(std::move(addend)))
                              : std::move(addend);
  }

  array total_of(weight& each) const {
    const variable& form = *each.param->value;
    array total = each.total.ranks ? std::move(each.total)
                                   : zero_filled(operation_, ranks_, form.type, form.placed.summed(), form.shape);
    // One that is split along the stages has a part on each, as stacked layers do.
    if (!form.stage && !has(form.placed.used_axes(), axis_)) total.placed.partial |= only(axis_);
    return converted(operation_, reshard(operation_, std::move(total), form.placed), form.type);
  }

  const char* operation_;
  context_ptr ranks_;
  const leaves* params_;
  int axis_;
  std::shared_ptr<weight_prefetch> prefetch_;
  prefetch_scope ahead_;
  std::vector<weight> weights_;
  std::deque<pass> passes_;
};

}  // namespace gshard::detail
