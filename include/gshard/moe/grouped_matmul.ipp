#pragma once

#include <memory>

#include "gshard/moe/grouped_matmul.hpp"
#include "gshard/moe/impl/expert_products.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable multiply_by_experts(const std::shared_ptr<const dispatch_plan>& plan,
                                                  const variable& rows, const variable& given, axis_list depth_split,
                                                  const layout& placed) {
  constexpr const char* operation = "moe::grouped_matmul";
  const operation_span span(rows, operation);
  // Packed matrices have no view of a part of their depth.
  layout for_use = given.placed;
  if (given.packed) for_use[1] = depth_split;
  const variable weights(reshard(operation, given, for_use), given.id);
  const index_t experts = plan->table->router.experts;
  check_same_mesh(operation, rows, weights);
  if (weights.shape[0] != experts || weights.shape[1] != rows.shape[1]) {
    fail(error_kind::shape, operation, ": the weights are ", weights.shape, ", but there are ", experts,
         " experts and the tokens have ", rows.shape[1], " features");
  }
  const expert_products products(operation, plan, rows.type, rows.shape[1], depth_split);
  const array y = products.new_rows(placed, weights.shape[2]);
  products.multiply(rows, weights, y);
  const auto rule = [products, depth_split, x = source_of(weights) ? array(rows) : form_of(rows),
                     w = array(weights)](pullback& back) {
    const array dy = back.take();
    if (back.wants(0)) {
      const array dx =
          products.new_rows({{axis_list{}, depth_split}, dy.placed[1].set() | w.placed.partial}, w.shape[1]);
      products.input_gradient(dy, w, dx);
      back.give(0, dx);
    }
    if (back.wants(1)) {
      const array dw = products.new_weights(w, dy.placed[1], x.placed.partial);
      products.weight_gradient(x, dy, dw);
      back.give(1, dw);
    }
  };
  return recorded(y, {source_of(rows), source_of(weights)}, rule);
}

GSHARD_DETAIL_INLINE array column_of_ones(const std::shared_ptr<const dispatch_plan>& plan, const array& rows,
                                          dtype type) {
  const operation_span span(rows, "moe::per_expert");
  return expert_products("moe::per_expert", plan, type, 1, {}).ones();
}

}  // namespace gshard::detail
