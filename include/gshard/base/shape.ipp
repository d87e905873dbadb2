#pragma once

#include <algorithm>
#include <ostream>

#include "gshard/base/config.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::ostream& operator<<(std::ostream& out, const dims& sizes) {
  return out << '[' << joined(sizes) << ']';
}

GSHARD_DETAIL_INLINE void check_shape(const char* operation, const dims& sizes) {
  constexpr index_t max_elements = index_t{1} << 59;
  index_t elements = 1;
  for (const index_t size : sizes) {
    if (size < 0) fail(error_kind::shape, operation, ": the shape ", sizes, " has a negative size");
    if (size > max_elements / elements) {
      fail(error_kind::shape, operation, ": the shape ", sizes, " has more than 2^59 elements");
    }
    elements *= std::max<index_t>(size, 1);
  }
}

GSHARD_DETAIL_INLINE void check_margins(const char* operation, index_t before, index_t after) {
  if (before >= 0 && after >= 0 && std::max(before, after) <= index_t{1} << 59) return;
  fail(error_kind::shape, operation, ": the widths are ", before, " and ", after, ", but must be from 0 to 2^59");
}

}  // namespace gshard::detail
