#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "gshard/moe/blocks.hpp"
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
  const auto later = std::make_shared<deferred_block>();
  later->block = block;
  later->x = std::move(x);
  later->weights = weights;
  later->keep = any_traced(sources);
  later->keeps_input = sources[1] || sources[2];
  variable y = recorded(block->output_form(), sources, [block](pullback& back) { block->backward(back, back.take()); });
  y.later = later;
  return y;
}

}  // namespace gshard::detail
