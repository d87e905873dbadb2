#pragma once

// Carries out the planners' steps.

#include <span>

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// Runs the steps and gives the result as `type`. A narrow type is reduced as its accumulator, and rounded after the
/// last reduction.
array run_steps(const char* operation, array x, std::span<const step> steps, dtype type);

/// Plans at run time, for layouts that no type holds.
array reshard(const char* operation, array x, const layout& to);

}  // namespace gshard::detail
