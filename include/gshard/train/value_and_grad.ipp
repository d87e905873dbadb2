#pragma once

#include <utility>
#include <vector>

#include "gshard/core/impl/backward.hpp"
#include "gshard/core/impl/weight_prefetch.hpp"
#include "gshard/ops/broadcast.hpp"
#include "gshard/train/value_and_grad.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void check_not_recording(const char* operation, const context& ranks) {
  if (ranks.recording == nullptr) return;
  fail(error_kind::invalid_argument, operation, ": it was called inside another; there are no second derivatives");
}

GSHARD_DETAIL_INLINE tape record_pass(const char* operation, const leaves& params, function_ref<void()> forward) {
  const context_ptr ranks = ranks_of(operation, params);
  check_not_recording(operation, *ranks);
  // One inside a gradient rule is no new step.
  if (ranks->current_operation == nullptr) ranks->space().report(step_event::differentiated);
  const index_t serial = ++ranks->tapes_started;
  tape record{serial, {}, {}, prefetch_for(*ranks, serial, params)};
  for (const leaf& param : params) {
    if (!param.is_weight()) continue;
    param.value->id = add_value(record, values_of(operation, param));
    record.values.back().is_parameter = true;
  }
  {
    const recording_scope scope(*ranks, &record);
    const prefetch_scope ahead(*ranks, record.weights.get());
    forward();
  }
  return record;
}

GSHARD_DETAIL_INLINE void pull_back(const char* operation, tape& record, const leaves& params,
                                    std::vector<std::pair<value_id, array>> seeds) {
  const context_ptr ranks = ranks_of(operation, params);
  check_not_recording(operation, *ranks);
  const prefetch_scope ahead(*ranks, record.weights.get());
  backward_pass backward(record);
  for (auto& [output, gradient] : seeds) {
    const operation_span span(*ranks, operation);
    backward.add(output, std::move(gradient));
  }
  backward.run();
  const operation_span span(*ranks, operation);
  backward.finish();
  if (record.weights) record.weights->finish();
  for (const leaf& param : params) {
    variable& x = *param.value;
    replace_by_gradient(operation, x,
                        param.is_weight() ? reshard(operation, backward.settled(x.id.index), x.placed) : array{});
  }
}

GSHARD_DETAIL_INLINE void replace_by_gradient(const char* operation, variable& param, array gradient) {
  if (param.is_frozen) {
    param.storage = nullptr;
    param.absent = absence::gradient_of_frozen;
  } else if (param.absent != absence::other_stage) {
    const stage_mark stage = param.stage;
    param = gradient.ranks ? std::move(gradient) : zeros_like(operation, param);
    param.stage = stage;
  }
}

GSHARD_DETAIL_INLINE void differentiate(const leaves& params, function_ref<variable()> forward) {
  constexpr const char* operation = "value_and_grad";
  std::vector<std::pair<value_id, array>> seeds;
  tape record = record_pass(operation, params, [&] {
    const variable loss = forward();
    check_same_mesh(operation, *params.front().value, loss);
    const operation_span span(loss, operation);
    if (source_of(loss)) seeds.emplace_back(loss.id, constant(operation, loss.ranks, 1.0F));
  });
  pull_back(operation, record, params, std::move(seeds));
}

}  // namespace gshard::detail
