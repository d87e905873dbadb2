#pragma once

#include <cstdint>

#include "gshard/ops/operation.hpp"

namespace gshard {

namespace detail {

/// Keeps the elements whose column less their row is from `least` to `most`.
variable band_variable(const char* operation, const variable& x, index_t least, index_t most);

template <class X>
X band_of(const char* operation, const X& x, index_t least, index_t most) {
  static_assert(X::ndim >= 2, "tril or triu: the tensor has fewer than two dimensions; reshape it");
  check_rows<tensor<X>>();
  return made_like<X>(x, band_variable(operation, access::get(operation, x), least, most));
}

}  // namespace detail

/// Zeroes what is above a diagonal of the last two dimensions, with no communication. Diagonal 0 is the main one, and
/// higher ones lie to its right. On a tensor of `true`, it gives a causal mask.
template <detail::operand X>
[[nodiscard]] X tril(const X& x, std::int64_t diagonal = 0) {
  return detail::band_of("tril", x, INT64_MIN, diagonal);
}

/// Zeroes what is below it.
template <detail::operand X>
[[nodiscard]] X triu(const X& x, std::int64_t diagonal = 0) {
  return detail::band_of("triu", x, diagonal, INT64_MAX);
}

}  // namespace gshard
