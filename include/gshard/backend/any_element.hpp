#pragma once

// Elements whose type a kernel learns at run time. All its threads take the same branch.

#include <cstddef>

#include "gshard/base/element.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Calls visit(T{}) for a type whose accumulator is `Wanted`.
template <class Wanted, class Visit>
GSHARD_FUNCTION void with_stored(dtype type, const Visit& visit) {
#define GSHARD_ROW(x, id, T, A, ...)          \
  if constexpr (std::same_as<A, Wanted>) {    \
    if (type == dtype::id) return visit(T{}); \
  }
  GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )
#undef GSHARD_ROW
}

/// A is the type's accumulator.
template <class A>
GSHARD_FUNCTION A read_element(const std::byte* data, dtype type, index_t at) {
  A value{};
  with_stored<A>(type, [&](auto like) { value = widened(reinterpret_cast<const decltype(like)*>(data)[at]); });
  return value;
}

template <class A>
GSHARD_FUNCTION void write_element(std::byte* data, dtype type, index_t at, A value) {
  with_stored<A>(type,
                 [&](auto like) { reinterpret_cast<decltype(like)*>(data)[at] = convert<decltype(like)>(value); });
}

}  // namespace gshard::detail
