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

inline void check_block_shapes(const char* operation, const array& x, index_t experts,
                               const block_parts<variable>& weights) {
  const dims in{experts, x.shape[1], weights[2].shape[1]};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].ranks) continue;
    check_same_mesh(operation, x, weights[i]);
    if (i < 3 && (i == 2 ? weights[i].shape[0] != experts : weights[i].shape != in)) {
      fail(error_kind::shape, operation, ": the weights are ", weights[i == 2 ? 0 : i].shape, " in and ",
           weights[2].shape, " out, but must be [E, M, H] and [E, H, N] for ", experts, " experts and ", x.shape[1],
           " features");
    }
    if (i >= 3 && weights[i].shape != dims{experts, weights[i - 3].shape[2]}) {
      fail(error_kind::shape, operation, ": a bias is ", weights[i].shape, ", but must be [E, N] for its weights ",
           weights[i - 3].shape);
    }
  }
}

GSHARD_DETAIL_INLINE variable run_expert_block(const char* operation, const activation& function,
                                               const std::shared_ptr<const dispatch_plan>& plan, variable x,
                                               const block_parts<variable>& weights) {
  const operation_span span(x, operation);
  check_block_shapes(operation, x, plan->table->router.experts, weights);
  block_sources sources{source_of(x)};
  block_parts<array> parts;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].ranks) continue;
    sources[1 + i] = source_of(weights[i]);
    parts[i] = i < 3 ? array(weights[i]) : with_unit_dim(weights[i], 1);
  }
  const auto block = std::make_shared<expert_block>(operation, function, plan, x.type, std::move(parts));
  if (const auto* dispatch = dynamic_cast<const deferred_dispatch*>(x.later.get())) {
    if (sources[0]) sources[0] = source_of(dispatch->x);
    x = variable(dispatch->x);
  }
  auto later = std::make_shared<deferred_block>();
  if (const auto* dispatch = dynamic_cast<const travelling_dispatch*>(x.later.get())) {
    later->x = dispatch->rows;
    later->tokens = sources[0] ? dispatch->input : value_id{};
  } else {
    realise(x);
    later->x = row_exchange(x);
  }
  x = {};
  later->block = block;
  later->sources = sources;
  variable y = recorded(block->output_form(), sources,
                        [block](pullback& back) { block->backward(back, row_exchange(back.take())); });
  y.later = std::move(later);
  // The owner of adopted weights may reuse them from here on, unless a backward pass is to come.
  const bool is_borrowed = std::ranges::any_of(weights, &array::adopted);
  if (is_borrowed && !any_traced(sources) && !source_of(plan->route->weights)) realise(y);
  return y;
}

}  // namespace gshard::detail
