#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/impl/dispatch.hpp"
#include "gshard/moe/impl/routing_gradient.hpp"

namespace gshard::detail {

/// The tokens' sums, which may be addends over the replicas of their groups, as the layer's result.
inline array settled_sums(array sums, const dispatch_plan& plan, dtype type) {
  const axis_list groups = plan.route->slots.placed[0];
  const layout placed{{groups, axis_list{}, sums.placed[2]}, sums.placed.partial & ~plan.replicas};
  return converted("moe::combine", reshard("moe::combine", std::move(sums), placed), type);
}

/// The routing weights come after the block's own inputs.
inline constexpr std::size_t routing_input = std::tuple_size_v<block_sources>;

/// The backward pass of a block and its combine together, and perhaps of the dispatch too.
template <class T>
void block_and_combine_gradient(pullback& back, const expert_block& block,
                                const std::shared_ptr<const dispatch_plan>& plan, bool has_dispatch) {
  using A = accumulator_t<T>;
  constexpr const char* operation = "moe::combine";
  row_exchange dy(gathered_groups(operation, back.take(), plan->gathered));
  row_weighing weighing{weights_at_experts<A>(*plan), {}, weigh_rows<T>};
  if (!keeps_rows_in_waves(*plan)) dy = to_experts<T>(operation, dy.take(), plan, row_content::unweighted);
  weighing.gradients = uninitialized_like(operation, weighing.weights, dtype_of<A>);
  row_exchange home;
  block.backward(back, std::exchange(dy, row_exchange()), &weighing, has_dispatch ? &home : nullptr);
  if (has_dispatch && back.wants(0)) back.give(0, to_tokens<T>(operation, home.take(), *plan, false));
  if (!back.wants(routing_input)) return;
  const array gradient = new_routing_gradient(*plan, dtype_of<A>, block.output_form().placed);
  move_per_row<A>(*plan, gradient, exchange_rows(operation, std::move(weighing.gradients), *plan, false), false);
  back.give(routing_input, gradient);
}

/// Runs a block as one step of the tape with the combine. The block's own step then gets no gradient from this one.
template <class T>
variable combine_block(const variable& outputs, deferred_block& later,
                       const std::shared_ptr<const dispatch_plan>& plan) {
  constexpr const char* operation = "moe::combine";
  row_exchange x = outputs.later.use_count() == 1 ? std::move(later.x) : row_exchange(later.x);
  std::array<value_id, routing_input + 1> sources{};
  if (source_of(outputs)) std::ranges::copy(later.sources, sources.begin());
  if (sources[0]) sources[0] = later.tokens.value_or(sources[0]);
  sources[routing_input] = source_of(plan->route->weights);

  expert_block block = *later.block;
  const bool sums = keeps_rows_in_waves(*plan);
  array y;
  row_exchange home;
  {
    const operation_span span(x.rows(), block.operation());
    y = block.forward(std::exchange(x, row_exchange()), any_traced(sources), sources[1] || sources[2],
                      sums ? weights_at_experts<accumulator_t<T>>(*plan) : array{}, plan->overlaps() ? &home : nullptr);
  }
  {
    const operation_span span(y, operation);
    if (!sums) {
      y = plan->overlaps() ? home.take() : exchange_rows(operation, std::move(y), *plan, false);
      y = to_tokens<T>(operation, y, *plan, true);
    }
    y = settled_sums(std::move(y), *plan, dtype_of<T>);
  }
  if (!any_traced(sources)) return y;
  const operation_span span(y, block.operation());
  return recorded(std::move(y), sources,
                  [block = std::move(block), plan, has_dispatch = later.tokens.has_value()](pullback& back) {
                    block_and_combine_gradient<T>(back, block, plan, has_dispatch);
                  });
}

template <class T>
variable combine_rows(variable outputs, const std::shared_ptr<const dispatch_plan>& plan,
                      const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "moe::combine";
  if (plan->route != table) {
    fail(error_kind::invalid_argument, operation, ": the tokens were dispatched by a different routing");
  }
  const std::array sources{source_of(outputs), source_of(table->weights)};
  // Otherwise the outputs would exist all at once, or be kept for the routing weights' gradient, or leave late.
  if (auto* const block = dynamic_cast<deferred_block*>(outputs.later.get());
      block != nullptr && (keeps_rows_in_waves(*plan) || sources[1] || plan->overlaps()))
    return combine_block<T>(outputs, *block, plan);
  realise(outputs);
  const operation_span span(outputs, operation);
  const array rows = exchange_rows(operation, std::move(outputs), *plan, false);
  return recorded(settled_sums(to_tokens<T>(operation, rows, *plan, true), *plan, dtype_of<T>), sources,
                  [plan, kept = sources[1] ? rows : array{}](pullback& back) mutable {
                    const array dy = gathered_groups(operation, back.take(), plan->gathered);
                    if (back.wants(1)) back.give(1, routing_weight_gradient<T>(dy, std::exchange(kept, {}), *plan));
                    if (back.wants(0)) back.give(0, to_experts<T>(operation, dy, plan, row_content::weighted).take());
                  });
}

}  // namespace gshard::detail
