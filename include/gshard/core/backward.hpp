#pragma once

// The backward pass: runs a tape's rules from last to first, and drops each step, with what it kept, once it has run.

#include <utility>
#include <vector>

#include "gshard/core/reshard.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

class backward_pass {
 public:
  static constexpr const char* operation = "the backward pass";

  explicit backward_pass(tape& record) : tape_(&record) {}

  /// Addends that are split alike become one, partial over the axes of both, so that they share one collective.
  void add(value_id to, array gradient) {
    tape::value& value = (*tape_)[to.index];
    if (value.forgotten) {
      fail(error_kind::invalid_argument, "remat: the loss depends on a tensor that left the function other than in ",
           "its result; return it in a tuple or a struct with GSHARD_FIELDS");
    }
    if (bytes_of(gradient.type) < bytes_of(value.form.type)) {
      gradient = retyped(operation, std::move(gradient), value.form.type);
    }
    for (array& addend : value.addends) {
      if (addend.placed.splits != gradient.placed.splits || addend.type != gradient.type) continue;
      const layout both{addend.placed.splits, addend.placed.partial | gradient.placed.partial};
      addend =
          added(operation, reshard(operation, std::move(addend), both), reshard(operation, std::move(gradient), both));
      return;
    }
    value.addends.push_back(std::move(gradient));
  }

  /// Takes a value's whole gradient, in its own layout and type.
  array settled(index_t index) {
    tape::value& value = (*tape_)[index];
    const array& form = value.form;
    array total;
    for (array& addend : value.addends) {
      array part = retyped(operation, reshard(operation, std::move(addend), form.placed), form.type);
      total = total.ranks ? added(operation, std::move(total), std::move(part)) : std::move(part);
    }
    value.addends.clear();
    if (!total.ranks) total = zeros_like(operation, form);
    return total;
  }

  /// Runs the steps after the first `kept`.
  void run(std::size_t kept = 0) {
    while (tape_->steps.size() > kept) {
      tape::step step = std::move(tape_->steps.back());
      tape_->steps.pop_back();
      if (step.replay && reaches_the_loss(step)) replay(step);
      const operation_span span(*(*tape_)[step.first_output].form.ranks, step.name != nullptr ? step.name : "remat",
                                span_kind::gradient);
      if (step.rule && reaches_the_loss(step)) apply(step);
      for (const value_id input : step.inputs) {
        if (input) finish_reading(input.index);
      }
    }
  }

 private:
  [[nodiscard]] bool reaches_the_loss(const tape::step& step) const {
    for (index_t i = 0; i < step.outputs; ++i) {
      if (!(*tape_)[step.first_output + i].addends.empty()) return true;
    }
    return false;
  }

  void apply(tape::step& step) {
    pullback back{step.inputs, {}, {}};
    for (index_t i = 0; i < step.outputs; ++i) back.incoming.push_back(settled(step.first_output + i));
    std::exchange(step.rule, nullptr)(back);
    back.incoming.clear();
    for (auto& [input, gradient] : back.outgoing) add(input, std::move(gradient));
  }

  // The second run records onto the same tape, and its arguments still have their ids.
  void replay(tape::step& step) {
    const std::size_t kept = tape_->steps.size();
    {
      const context_ptr ranks = (*tape_)[step.first_output].form.ranks;
      const recording_scope again(*ranks, tape_);
      const std::vector<variable> outputs = std::exchange(step.replay, nullptr)();
      if (std::ssize(outputs) != step.outputs) {
        fail(error_kind::invalid_argument, "remat: the function gave different results when it ran again");
      }
      for (index_t i = 0; const variable& output : outputs) {
        for (array& addend : std::exchange((*tape_)[step.first_output + i++].addends, {})) {
          addend.origin = output.origin;
          add(output.id, std::move(addend));
        }
      }
    }
    run(kept);
  }

  // A weight that was gathered for use has a gradient of its whole size, until this scatters it.
  void finish_reading(index_t index) {
    tape::value& value = (*tape_)[index];
    if (--value.readers > 0 || !value.is_parameter || value.addends.empty()) return;
    array total = settled(index);
    value.addends.push_back(std::move(total));
  }

  tape* tape_;
};

}  // namespace gshard::detail
