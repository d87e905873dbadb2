#pragma once

#include "gshard/backend/copy.hpp"
#include "gshard/ops/transpose.hpp"

namespace gshard::detail {

inline void copy_reordered(const array& to, const array& from, const dims& order) {
  const view source = from.data();
  dims strides;
  for (const index_t d : order) strides.push_back(source.strides[static_cast<int>(d)]);
  copy(to.space(), to.data(), {source.data, source.type, to.local.shape, strides});
}

GSHARD_DETAIL_INLINE variable transpose_variable(const variable& x, const dims& order) {
  dims inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[d] = order.find(d);
  return run_operation(
      "transpose", transpose_signature(order), x,
      {[&](const kernel_call& call) { copy_reordered(call.allocated(), call.inputs[0], order); },
       [inverse](const kernel_call& call) { copy_reordered(call.allocated(), call.incoming[0], inverse); }});
}

}  // namespace gshard::detail
