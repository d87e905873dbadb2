#pragma once

#include "gshard/moe/activation.hpp"
#include "gshard/moe/impl/activation_kernel.hpp"

namespace gshard::detail {

template <class Op>
struct function_of {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& x) const {
    return apply_to_duals<Op>(x);
  }
};

struct swiglu_function {
  template <class V>
  GSHARD_FUNCTION V operator()(const V& gate, const V& linear) const {
    return silu(gate) * linear;
  }
};

template <class T>
activation built_in_activation(activation_kind kind) {
  if (kind == activation_kind::swiglu) return compiled_activation<T, 0, 1>(swiglu_function{});
  if (kind == activation_kind::gelu) return compiled_activation<T, 0>(function_of<gelu_op>{});
  activation relu = compiled_activation<T, 0>(function_of<relu_op>{});
  relu.is_relu = true;
  return relu;
}

}  // namespace gshard::detail
