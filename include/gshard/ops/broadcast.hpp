#pragma once

// Runs an element-wise operation: broadcasting, and the reuse of a donated buffer.

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// A replicated scalar.
template <class T>
array constant(const char* operation, const context_ptr& ranks, T value);

/// Sums a gradient over the dimensions along which an operand of this form was stretched.
array unstretched(const char* operation, array gradient, const array& operand);

}  // namespace gshard::detail
