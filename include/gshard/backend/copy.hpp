#pragma once

#include "gshard/backend/executor.hpp"
#include "gshard/backend/view.hpp"
#include "gshard/base/element.hpp"

namespace gshard::detail {

/// Between views of one shape and type that do not overlap.
void copy(executor& space, const view& to, const view& from);

/// The same between types with one accumulator, or any two floating-point types.
void copy_converting(executor& space, const view& to, const view& from);

void clear(executor& space, const view& to);

/// out = a + b, for numbers with one accumulator. `out` may be either of them.
void add_views(executor& space, const view& out, const view& a, const view& b);

/// Dense memory from the pool, and its view.
struct scratch {
  buffer owner;
  view data;

  scratch() = default;
  scratch(executor& space, const char* operation, dtype type, const dims& shape);
};

}  // namespace gshard::detail
