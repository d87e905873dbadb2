#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "gshard/train/vjp.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE open_tape::open_tape(const leaves& params, function_ref<leaves()> forward) {
  record_ = record_pass("vjp", params, [&] {
    for (const leaf& result : forward()) {
      check_same_mesh("vjp", *params.front().value, *result.value);
      results_.emplace_back(form_of(*result.value), source_of(*result.value));
    }
  });
}

GSHARD_DETAIL_INLINE void open_tape::check(const leaves& result_gradients) const {
  if (has_run_) fail(error_kind::invalid_argument, "vjp: its pullback was called already; call vjp again");
  if (result_gradients.size() != results_.size()) {
    fail(error_kind::shape, "vjp: the result has ", results_.size(), " tensors, but there are ",
         result_gradients.size(), " gradients");
  }
  for (std::size_t i = 0; i < results_.size(); ++i) {
    const array& result = results_[i];
    const array& gradient = values_of("vjp", result_gradients[i]);
    check_same_mesh("vjp", result, gradient);
    check_not_recording("vjp", *result.ranks);
    if (gradient.shape == result.shape && gradient.ragged.id == result.ragged.id &&
        (is_floating(gradient.type) || !is_floating(result.type)))
      continue;
    fail(error_kind::shape, "vjp: the gradient '", result_gradients[i].path, "' is ", name_of(gradient.type),
         gradient.shape, ", but the result is ", name_of(result.type), result.shape);
  }
}

GSHARD_DETAIL_INLINE void open_tape::finish(const leaves& params, const leaves& result_gradients) {
  has_run_ = true;
  std::vector<std::pair<value_id, array>> seeds;
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (results_[i].id) seeds.emplace_back(results_[i].id, *result_gradients[i].value);
  }
  tape record = std::move(record_);
  pull_back("vjp", record, params, std::move(seeds));
}

}  // namespace gshard::detail
