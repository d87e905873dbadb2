#pragma once

// Finds indices that are out of range, with no collective and no wait for a GPU.

#include <limits>

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// Throws the fault, with the value that a kernel left in `found`, unless that is `harmless`. The CPU does so at once,
/// and a GPU when the host next waits.
void report_unless(executor& space, const bad_input& fault, const index_t* found, index_t harmless);

/// As the least index: a negative one stands for none.
inline constexpr index_t any_negative = std::numeric_limits<index_t>::min();

/// Each index must be at least `least`, and leave room for `length` elements in `size`. The rank that holds one that
/// does not reports it. Kernels must skip it meanwhile.
void check_index_range(const char* operation, const array& indices, index_t least, index_t size, index_t length = 1);

}  // namespace gshard::detail
