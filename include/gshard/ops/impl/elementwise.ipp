#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/fold.hpp"
#include "gshard/ops/elementwise_rule.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/elementwise_of.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array unstretched(const char* operation, array gradient, const array& operand) {
  const int missing = gradient.shape.size() - operand.shape.size();
  dim_set summed = only(missing) - 1;
  for (int d = 0; d < operand.shape.size(); ++d) {
    if (operand.shape[d] != gradient.shape[missing + d]) summed |= only(missing + d);
  }
  if (summed == 0) return gradient;

  layout placed{{}, gradient.placed.used_axes()};
  for (int d = missing; d < gradient.shape.size(); ++d) {
    placed.splits.push_back(has(summed, d) ? axis_list{} : gradient.placed[d]);
  }
  placed.partial &= ~placed.split_axes();
  if (!operand.ragged) placed.partial |= gradient.ragged.axes;
  array total = outline(operation, gradient.ranks, accumulator_of(gradient.type), placed, operand.shape);
  total.ragged = operand.ragged;
  total.storage = fold_dims<add_op>(gradient.space(), operation, gradient.data(), summed).owner;
  return total;
}

/// The gradient rule of every element-wise operation.
struct elementwise_pullback {
  const elementwise_op* op;
  std::shared_ptr<const void> functor;
  const char* operation;
  std::vector<array> values;  // the result and then the operands, with storage only where a gradient reads it

  [[nodiscard]] const array& at(int position) const { return values[static_cast<std::size_t>(position - the_result)]; }

  void operator()(pullback& back) const {
    for (int position = 0; position < op->gradients.size(); ++position) {
      const auto input = static_cast<std::size_t>(position);
      const operand_gradient& rule = op->gradients[position];
      if (!rule.exists || !back.wants(input)) continue;
      const bool is_last = !any_traced(back.inputs.subspan(input + 1));
      std::array<array, 1 + most_elementwise_operands> operands{is_last ? back.take() : back.incoming.front()};
      layout placed = operands.front().placed.summed();
      std::size_t count = 1;
      for (const int read : rule.reads) placed.partial |= (operands.at(count++) = at(read)).placed.partial;
      array gradient = rule.routine == nullptr ? std::move(operands.front())
                                               : run_elementwise(operation, rule.routine, operands.front().type, placed,
                                                                 std::span(operands).first(count), functor.get());
      back.give(input, unstretched(operation, std::move(gradient), at(position)));
    }
  }
};

GSHARD_DETAIL_INLINE variable map_variables(const char* operation, const elementwise_op& op, dtype type,
                                            const layout& placed, std::span<variable> operands,
                                            const std::shared_ptr<const void>& functor) {
  const operation_span span(operands.front(), operation);
  std::array<value_id, most_elementwise_operands> all_sources{};
  std::array<array, most_elementwise_operands> all_values;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    all_sources.at(i) = source_of(operands[i]);
    all_values.at(i) = std::move(operands[i]);
  }
  const std::span<const value_id> sources(all_sources.data(), operands.size());
  const std::span<array> values(all_values.data(), operands.size());
  if (op.gradients.empty() || !any_traced(sources))
    return run_elementwise(operation, op.forward, type, placed, values, functor.get());

  const auto is_read = [&](int position) {
    bool found = false;
    for (std::size_t i = 0; i < sources.size(); ++i)
      found = found || (sources[i] && op.gradients[static_cast<int>(i)].reads.contains(position));
    return found;
  };
  elementwise_pullback rule{&op, functor, operation, std::vector<array>(1 + values.size())};
  for (std::size_t i = 0; i < values.size(); ++i)
    rule.values[1 + i] = is_read(static_cast<int>(i)) ? values[i] : form_of(values[i]);
  array result = run_elementwise(operation, op.forward, type, placed, values, functor.get());
  if (is_read(the_result)) rule.values.front() = result;
  return recorded(std::move(result), sources, std::move(rule));
}

}  // namespace gshard::detail
