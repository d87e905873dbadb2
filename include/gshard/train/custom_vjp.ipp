#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/train/custom_vjp.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void give_checked(pullback& back, std::size_t input, const array& form, const array& gradient) {
  check_same_mesh("custom_vjp", form, gradient);
  ragged_rows rows = form.ragged;
  match_rows("custom_vjp", rows, gradient);
  const bool is_summed = gradient.ragged && !form.ragged;
  if (is_summed ? product(form.shape) != 1 && form.shape[0] != gradient.shape[1] : gradient.shape != form.shape) {
    fail(error_kind::shape, "custom_vjp: the gradient of input ", input, " is ", gradient.shape, ", but the input is ",
         form.shape);
  }
  back.give(input, is_summed ? unstretched("custom_vjp", gradient, form) : gradient);
}

GSHARD_DETAIL_INLINE void record_custom_step(const leaves& results, std::span<const value_id> sources,
                                             gradient_rule rule) {
  std::vector<variable*> outputs;
  for (const leaf& result : results) {
    if (source_of(*result.value)) {
      fail(error_kind::invalid_argument, "custom_vjp: the result depends on a weight that is not among the inputs, ",
           "and whose gradient would be lost; pass it as an input");
    }
    outputs.push_back(result.value);
  }
  if (!any_traced(sources)) return;
  const operation_span span(*outputs.front(), "custom_vjp");
  record_step(outputs, sources, std::move(rule));
  for (variable* output : outputs) {
    if (!is_floating(output->type)) output->id = {};
  }
}

}  // namespace gshard::detail
