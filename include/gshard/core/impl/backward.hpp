#pragma once

// The backward pass: runs a tape's rules from last to first, and drops each step, with what it kept, once it has run.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gshard/core/impl/gradient_reductions.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

class backward_pass {
 public:
  static constexpr const char* operation = gradient_reductions::operation;

  /// If more passes are `to_come`, a parameter's gradient that needs only an all-reduce is left as addends.
  explicit backward_pass(tape& record, bool to_come = false) : tape_(&record), reductions_(record), to_come_(to_come) {}

  /// A sum that has had many addends goes on in a wider type, where small ones are not rounded away.
  void add(value_id to, array gradient) {
    constexpr index_t most_in_16_bits = 2;
    constexpr index_t most_in_float = 256;
    tape::value& value = reached(to);
    ++value.additions;
    gradient.ragged = value.form.ragged;
    const dtype enough = value.additions > most_in_float     ? dtype::f64
                         : value.additions > most_in_16_bits ? dtype::f32
                                                             : value.form.type;
    const dtype type = wider(gradient.type, wider(value.form.type, enough));
    merge(value.addends, converted(operation, std::move(gradient), type));
  }

  /// Takes a value's whole gradient, in its own layout and type.
  array settled(index_t index) {
    tape::value& value = (*tape_)[index];
    std::vector<array> addends;
    for (array& addend : std::exchange(value.addends, {})) merge(addends, std::move(addend));
    std::vector<array> total;
    for (array& addend : addends) merge(total, reshard(operation, std::move(addend), value.form.placed));
    return total.empty() ? zeros_like(operation, value.form)
                         : converted(operation, std::move(total.front()), value.form.type);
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

  /// Waits for the parameters' gradients, which can be settled after that.
  void finish() { reductions_.finish(); }

 private:
  static dtype wider(dtype a, dtype b) {
    if (a != b && is_narrow(a) && is_narrow(b)) return accumulator_of(a);
    return bytes_of(a) < bytes_of(b) ? b : a;
  }

  tape::value& reached(value_id id) {
    tape::value& value = (*tape_)[id.index];
    if (!value.forgotten) return value;
    fail(error_kind::invalid_argument, "remat: the loss depends on a tensor that left the function other than in ",
         "its result; return it in a tuple or a struct with GSHARD_FIELDS");
  }

  /// Addends that are split alike become one, partial over the axes of both, so that they share one collective.
  static void merge(std::vector<array>& addends, array gradient) {
    for (array& addend : addends) {
      if (addend.placed.splits != gradient.placed.splits) continue;
      const layout both{addend.placed.splits, addend.placed.partial | gradient.placed.partial};
      const auto alike = [&, type = wider(addend.type, gradient.type)](array x) {
        return converted(operation, reshard(operation, std::move(x), both), type);
      };
      addend = added(operation, alike(std::move(addend)), alike(std::move(gradient)));
      return;
    }
    addends.push_back(std::move(gradient));
  }

  void add(const pullback::patch& patch) {
    std::vector<array>& addends = reached(patch.input).addends;
    auto total = std::ranges::find_if(
        addends, [&](const array& x) { return x.placed == patch.form.placed && x.type == patch.form.type; });
    if (total == addends.end()) total = addends.insert(total, zeros_like(operation, patch.form));
    *total = writable(operation, std::move(*total));
    total->ragged = reached(patch.input).form.ragged;
    patch.add_to(*total);
  }

  [[nodiscard]] bool reaches_the_loss(const tape::step& step) const {
    for (index_t i = 0; i < step.outputs; ++i) {
      if (!(*tape_)[step.first_output + i].addends.empty()) return true;
    }
    return false;
  }

  void apply(tape::step& step) {
    pullback back{step.inputs, {}, {}, {}};
    for (index_t i = 0; i < step.outputs; ++i) back.incoming.push_back(settled(step.first_output + i));
    std::exchange(step.rule, nullptr)(back);
    back.incoming.clear();
    for (auto& [input, gradient] : back.outgoing) add(input, std::move(gradient));
    for (const pullback::patch& patch : back.patches) add(patch);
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
        for (array& addend : std::exchange((*tape_)[step.first_output + i++].addends, {}))
          add(output.id, std::move(addend));
      }
    }
    run(kept);
  }

  // A weight that was gathered for use has a gradient of its whole size, until this scatters it.
  void finish_reading(index_t index) {
    tape::value& value = (*tape_)[index];
    if (--value.readers > 0 || !value.is_parameter || value.addends.empty()) return;
    std::vector<array> addends;
    for (array& addend : std::exchange(value.addends, {})) merge(addends, std::move(addend));
    const bool is_one_sum =
        addends.size() == 1 && value.form.ranks->spans_ranks(addends[0].placed.partial) && !value.form.ragged;
    const axis_set unit = value.form.ranks->unit_axes();
    const bool can_wait =
        to_come_ && is_one_sum && addends[0].placed.without(unit).splits == value.form.placed.without(unit).splits;
    if (is_one_sum && !can_wait) return reductions_.start(index, std::move(addends[0]));
    value.addends = std::move(addends);
    if (can_wait) return;
    array total = settled(index);
    value.addends.push_back(std::move(total));
  }

  tape* tape_;
  gradient_reductions reductions_;
  bool to_come_;
};

}  // namespace gshard::detail
