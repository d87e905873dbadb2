#pragma once

#include "gshard/core/impl/backward.hpp"
#include "gshard/ops/broadcast.hpp"
#include "gshard/train/value_and_grad.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void differentiate(const leaves& params, function_ref<variable()> forward) {
  constexpr const char* operation = "value_and_grad";
  const context_ptr ranks = ranks_of(operation, params);
  if (ranks->recording != nullptr) {
    fail(error_kind::invalid_argument, operation, ": it was called inside another; there are no second derivatives");
  }
  ranks->space().report(step_event::differentiated);
  tape record{++ranks->tapes_started, {}, {}};
  for (const leaf& param : params) {
    if (!param.is_weight()) continue;
    param.value->id = add_value(record, values_of(operation, param));
    record.values.back().is_parameter = true;
  }
  backward_pass backward(record);
  {
    const recording_scope scope(*ranks, &record);
    const variable loss = forward();
    check_same_mesh(operation, *params.front().value, loss);
    if (source_of(loss)) {
      const operation_span span(*ranks, operation);
      backward.add(loss.id, constant(operation, ranks, 1.0F));
    }
  }
  backward.run();
  const operation_span span(*ranks, operation);
  for (const leaf& param : params) {
    if (param.value->is_frozen) {
      param.value->storage = nullptr;
      param.value->absent = absence::gradient_of_frozen;
      continue;
    }
    *param.value = param.is_weight() ? reshard(operation, backward.settled(param.value->id.index), param.value->placed)
                                     : zeros_like(operation, *param.value);
  }
}

}  // namespace gshard::detail
