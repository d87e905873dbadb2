#pragma once

// Scalar operations that both collectives and element-wise kernels use.

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "gshard/base/config.hpp"

namespace gshard::detail {

template <class A>
GSHARD_FUNCTION bool is_nan(A x) {
  if constexpr (std::floating_point<A>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

/// Integers compute as unsigned ones, so that overflow wraps.
template <class A>
GSHARD_FUNCTION auto wrapping(A x) {
  if constexpr (std::signed_integral<A>) {
    return static_cast<std::make_unsigned_t<A>>(x);
  } else {
    return x;
  }
}

/// `condition ? a : b`, by masks. Given that, GCC moves arithmetic on a or b into a branch and then cannot vectorise
/// it.
template <std::floating_point A>
GSHARD_FUNCTION A choose(bool condition, A a, A b) {
  using bits = std::conditional_t<sizeof(A) == 4, std::uint32_t, std::uint64_t>;
  using std::bit_cast;
  const bits mask = bits{0} - bits{condition};
  return bit_cast<A>((bit_cast<bits>(a) & mask) | (bit_cast<bits>(b) & ~mask));
}

struct identity_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x) const {
    return x;
  }
};

struct add_op {
  template <class A>
  static constexpr A neutral = 0;

  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    return static_cast<A>(wrapping(a) + wrapping(b));
  }
};

struct add_to_double_op {
  template <class A>
  GSHARD_FUNCTION double operator()(double total, A addend) const {
    return total + addend;
  }
};

struct multiply_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    return static_cast<A>(wrapping(a) * wrapping(b));
  }
};

struct scale_op {
  double factor;

  GSHARD_FUNCTION double operator()(double x) const { return factor * x; }
};

struct maximum_op {
  template <class A>
  static constexpr A neutral =
      std::floating_point<A> ? -std::numeric_limits<A>::infinity() : std::numeric_limits<A>::lowest();

  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    const A larger = a > b ? a : b;
    return is_nan(a) ? a : larger;
  }
};

struct minimum_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    const A smaller = a < b ? a : b;
    return is_nan(a) ? a : smaller;
  }
};

}  // namespace gshard::detail
