#pragma once

#include "gshard/backend/copy.hpp"
#include "gshard/ops/transpose.hpp"

namespace gshard::detail {

inline array transposed(const array& x, const dims& order) {
  array result = uninitialized("transpose", x.ranks, x.type, {reordered(x.placed.splits, order), x.placed.partial},
                               reordered(x.shape, order));
  copy(x.space(), result.data(), {x.storage.get(), x.type, result.local.shape, reordered(x.data().strides, order)});
  return result;
}

GSHARD_DETAIL_INLINE variable transpose_variable(const variable& x, const dims& order) {
  const operation_span span(x, "transpose");
  dims inverse = order;
  for (int d = 0; d < order.size(); ++d) inverse[d] = order.find(d);
  return recorded(transposed(x, order), {source_of(x)},
                  [inverse](pullback& back) { back.give(0, transposed(back.take(), inverse)); });
}

}  // namespace gshard::detail
