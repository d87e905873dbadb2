#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "gshard/moe/blocks.hpp"
#include "gshard/moe/impl/dispatch.hpp"
#include "gshard/moe/impl/expert_block.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable block_weights(const char* operation, const variable& weights, const layout& to,
                                            dtype type) {
  const operation_span span(weights, operation);
  const bool crosses = weights.ranks->spans_ranks(axes_to_cross(weights.placed, to));
  const bool narrows = crosses && !weights.packed && bytes_of(type) < bytes_of(weights.type);
  return {reshard(operation, converted(operation, weights, narrows ? type : weights.type), to), weights.id};
}

GSHARD_DETAIL_INLINE variable run_expert_block(const char* operation, activation kind, activation_routine routine,
                                               const std::shared_ptr<const dispatch_plan>& plan, variable x,
                                               const std::array<variable, 3>& weights) {
  const operation_span span(x, operation);
  const index_t experts = plan->table->router.experts;
  const dims in{experts, x.shape[1], weights[2].shape[1]};
  std::array<value_id, 4> sources{source_of(x)};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].ranks) continue;
    check_same_mesh(operation, x, weights[i]);
    sources[1 + i] = source_of(weights[i]);
    if (i == 2 ? weights[i].shape[0] == experts : weights[i].shape == in) continue;
    fail(error_kind::shape, operation, ": the weights are ", weights[i == 2 ? 0 : i].shape, " in and ",
         weights[2].shape, " out, but must be [E, M, H] and [E, H, N] for ", experts, " experts and ", x.shape[1],
         " features");
  }
  const auto block = std::make_shared<expert_block>(operation, kind, routine, plan, x.type,
                                                    std::array<array, 3>{weights[0], weights[1], weights[2]});
  if (const auto* dispatch = dynamic_cast<const deferred_dispatch*>(x.later.get())) {
    if (sources[0]) sources[0] = source_of(dispatch->x);
    x = variable(dispatch->x);
  }
  realise(x);
  auto later = std::make_shared<deferred_block>();
  later->block = block;
  later->x = std::exchange(x, {});
  later->sources = sources;
  variable y = recorded(block->output_form(), sources, [block](pullback& back) { block->backward(back, back.take()); });
  y.later = std::move(later);
  // The owner of adopted weights may reuse them from here on, unless a backward pass is to come.
  const bool is_borrowed = std::ranges::any_of(weights, &array::adopted);
  if (is_borrowed && !any_traced(sources) && !source_of(plan->route->weights)) realise(y);
  return y;
}

}  // namespace gshard::detail
