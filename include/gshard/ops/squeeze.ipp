#pragma once

#include <span>
#include <vector>

#include "gshard/ops/squeeze.hpp"

namespace gshard::detail {

/// For a result that has the same elements in the same order, as its gradient then does too.
inline void share_storage(const kernel_call& call) {
  const array& source = call.incoming.empty() ? call.inputs[0] : call.incoming[0];
  call.results[0].storage = source.storage;
  call.results[0].adopted = source.adopted;
}

GSHARD_DETAIL_INLINE variable squeeze_variable(const variable& x, int dim) {
  if (x.shape[dim] != 1) fail(error_kind::shape, "squeeze: dimension ", dim, " of ", x.shape, " is not of size 1");
  return run_operation("squeeze", squeeze_signature(x.shape.size(), dim), x, {share_storage, share_storage});
}

GSHARD_DETAIL_INLINE variable unsqueeze_variable(const variable& x, int dim) {
  return run_operation("unsqueeze", unsqueeze_signature(x.shape.size(), dim), x, {share_storage, share_storage});
}

GSHARD_DETAIL_INLINE variable stack_variables(std::span<const variable> parts, int dim, const layout& placed) {
  const operation_span span(parts.front(), "stack");
  std::vector<variable> layers;
  layers.reserve(parts.size());
  for (const variable& part : parts) {
    if (part.shape != parts.front().shape)
      fail(error_kind::shape, "stack: the shapes ", parts.front().shape, " and ", part.shape, " differ");
    layers.push_back(unsqueeze_variable(part, dim));
  }
  return concat_variables("stack", layers, dim, placed);
}

}  // namespace gshard::detail
