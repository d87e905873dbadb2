#pragma once

// From a `dtype` to its C++ type. Each of these calls visit(T{}), and compiles that only for the types that it names.

#include <concepts>
#include <cstdint>

#include "gshard/base/element.hpp"

namespace gshard::detail {

// NOLINTBEGIN(bugprone-macro-parentheses,readability-function-cognitive-complexity): one line for each row of the table
#define GSHARD_VISIT(x, id, T, ...) \
  if (type == dtype::id) return visit(T{});

template <class Visit>
void with_floating(dtype type, const Visit& visit) {
  GSHARD_DETAIL_FLOAT_TYPES(GSHARD_VISIT, )
}

template <class Visit>
void with_number(dtype type, const Visit& visit) {
  GSHARD_DETAIL_NUMBER_TYPES(GSHARD_VISIT, )
}

template <class Visit>
void with_element(dtype type, const Visit& visit) {
  GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_VISIT, )
}

#define GSHARD_VISIT_ACCUMULATOR(x, id, T, A, ...)            \
  if constexpr (std::same_as<T, A>) {                         \
    if (accumulator_of(type) == dtype::id) return visit(T{}); \
  }

/// With the accumulator of a number.
template <class Visit>
void with_accumulator(dtype type, const Visit& visit) {
  GSHARD_DETAIL_NUMBER_TYPES(GSHARD_VISIT_ACCUMULATOR, )
}

template <class Visit>
void with_floating_accumulator(dtype type, const Visit& visit) {
  GSHARD_DETAIL_FLOAT_TYPES(GSHARD_VISIT_ACCUMULATOR, )
}

#undef GSHARD_VISIT

#undef GSHARD_VISIT_ACCUMULATOR
// NOLINTEND(bugprone-macro-parentheses,readability-function-cognitive-complexity)

/// With the unsigned type that is as wide as an element.
template <class Visit>
void with_word(dtype type, const Visit& visit) {
  const std::int64_t width = bytes_of(type);
  if (width == 4) return visit(std::uint32_t{});
  if (width == 8) return visit(std::uint64_t{});
  if (width == 2) return visit(std::uint16_t{});
  visit(std::uint8_t{});
}

}  // namespace gshard::detail
