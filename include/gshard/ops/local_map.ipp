#pragma once

#include <span>
#include <utility>

#include "gshard/ops/local_map.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array local_result(std::span<const variable> inputs, dtype type, const layout& placed,
                                        const dims& shape) {
  constexpr const char* operation = "local_map";
  ragged_rows rows;
  for (const array& x : inputs) {
    check_same_mesh(operation, inputs.front(), x);
    match_rows(operation, rows, x);
    if (!x.ragged || x.shape[0] == shape[0]) continue;
    fail(error_kind::shape, operation, ": the output is ", shape, ", but must have the ", x.shape[0],
         " rows of the tokens, which their shape() gives");
  }
  array result = zero_filled(operation, inputs.front().ranks, type, placed, shape);
  result.ragged = rows;
  return result;
}

GSHARD_DETAIL_INLINE variable without_gradient(const char* operation, const char* remedy, array output,
                                               std::span<const value_id> sources) {
  if (!is_floating(output.type)) return output;
  return recorded(std::move(output), sources, missing_gradient(operation, remedy));
}

}  // namespace gshard::detail
