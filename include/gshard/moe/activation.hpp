#pragma once

// The step between an expert's two products, and its gradient.

#include <array>
#include <cstddef>
#include <cstdint>

#include "gshard/backend/executor.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

enum class activation : std::uint8_t { relu, gelu, swiglu };

/// `activate` for one type. The blocks are given it, so that a header-only program compiles only the types that it
/// uses.
using activation_routine = void (*)(executor&, activation, index_t, const std::array<std::byte*, 5>&);

/// Takes the fields of `activation_operands`, in their order.
template <class T>
void activate(executor& space, activation kind, index_t size, const std::array<std::byte*, 5>& data);

}  // namespace gshard::detail
