#pragma once

#include <utility>

#include "gshard/nn/sample.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

template <class A>
array lowered_logits(array logits) {
  constexpr const char* operation = "nn::sample";
  const operation_span span(logits, operation);
  const layout placed = logits.placed;
  const array peaks = row_statistic(operation, logits, logits.shape.size() - 1, reduce_op::max);
  return map_arrays<shift_op, A, A, A>(operation, placed, {std::move(logits), peaks});
}

}  // namespace gshard::detail
