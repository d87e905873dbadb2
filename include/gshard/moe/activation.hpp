#pragma once

// The step between an expert's two products, and its gradient.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "gshard/backend/executor.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Dense runs of one length. The second input and its gradient are null if the function has only one input, and the
/// results are null if they are not wanted.
struct activation_operands {
  std::array<std::byte*, 2> inputs;
  std::byte* hidden;                    // may be the first input
  std::array<std::byte*, 2> gradients;  // the first comes as the gradient of `hidden`
};

/// An element-wise function, compiled for one type.
struct activation {
  void (*run)(executor& space, const void* functor, index_t size, const activation_operands& operands) = nullptr;
  std::shared_ptr<const void> functor;
  bool is_relu = false;  // which GEMM applies, and whose gradient can be read from its output
};

enum class activation_kind : std::uint8_t { relu, gelu, swiglu };

template <class T>
activation built_in_activation(activation_kind kind);

}  // namespace gshard::detail
