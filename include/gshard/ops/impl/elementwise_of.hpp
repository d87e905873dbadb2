#pragma once

// Apart from the functors, so that a user who includes those still links to the library's compiled copies.

#include "gshard/ops/impl/elementwise.hpp"

namespace gshard::detail {

template <class Op, class Out, class... In>
const elementwise_op& elementwise_of() {
  static constexpr elementwise_op op{routine_of<Op, Out, In...>, gradients_for<Out, In...>(gradient_of<Op>)};
  return op;
}

}  // namespace gshard::detail
