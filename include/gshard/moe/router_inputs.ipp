#pragma once

#include <array>

#include "gshard/moe/router_inputs.hpp"
#include "gshard/ops/impl/operator_functors.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable checked_against(const char* operation, const array& logits, const char* what,
                                              const variable& x, const dims& shape) {
  check_same_mesh(operation, logits, x);
  if (x.shape != shape) {
    fail(error_kind::shape, operation, ": an input of ", logits.shape, " needs ", what, " of ", shape, ", not ",
         x.shape);
  }
  return x;
}

template <class A>
variable zero_padded_rows(const variable& x, const array& padding) {
  if (!padding.ranks) return x;
  const operation_span span(x, "where");
  std::array<variable, 3> operands{with_unit_dim(padding, 2), constant("where", x.ranks, A{0}), x};
  return map_variables("where", elementwise_of<select_op, A, bool, A, A>(), x.type, x.placed, operands);
}

}  // namespace gshard::detail
