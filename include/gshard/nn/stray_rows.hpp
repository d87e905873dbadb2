#pragma once

// A weight of zero does not hide a NaN from a matrix product: 0 · NaN is NaN. So rows that must not count are set to
// zero first, if they hold a NaN, an infinity, or a number large enough to make one.

#include "gshard/core/tensor.hpp"

namespace gshard::detail {

/// For x [B, T, M] and padding [B, T], whose B is split alike and whose T is whole. Padding that does not fit is left
/// for the caller to refuse.
template <class T>
variable without_stray_padding(const char* operation, const variable& x, const array& padding);

/// The same for a tensor, whose padding is optional.
template <class X, class Padding>
X with_harmless_padding(const char* operation, const X& x, const Padding& padding) {
  if (!padding) return x;
  return access::make<X>(without_stray_padding<floating_or_float<X>>(operation, access::get(operation, x),
                                                                     access::get(operation, *padding)));
}

}  // namespace gshard::detail
