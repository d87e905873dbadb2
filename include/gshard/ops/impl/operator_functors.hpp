#pragma once

// The functors of operators.hpp, and their gradients.

#include <concepts>
#include <functional>
#include <limits>

#include "gshard/ops/impl/elementwise.hpp"

namespace gshard::detail {

struct subtract_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    return static_cast<A>(wrapping(a) - wrapping(b));
  }
};

struct negate_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x) const {
    return static_cast<A>(-wrapping(x));
  }
};

struct divide_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A a, A b) const {
    if constexpr (std::integral<A>) {
      if (b == 0) return 0;
      if (b == -1) return negate_op{}(a);
    }
    return a / b;
  }
};

template <class Test>
struct test_op {
  template <class... A>
  GSHARD_FUNCTION bool operator()(A... values) const {
    return Test{}(values...);
  }
};

struct clamp_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A low, A high) const {
    return minimum_op{}(maximum_op{}(x, low), high);
  }
};

struct select_op {
  template <class A>
  GSHARD_FUNCTION A operator()(bool condition, A a, A b) const {
    return condition ? a : b;
  }
};

template <class To>
struct saturate_op {
  template <class A>
  GSHARD_FUNCTION accumulator_t<To> operator()(A x) const {
    using limits = std::numeric_limits<To>;
    if (is_nan(x)) return 0;
    if (x <= static_cast<A>(limits::min())) return limits::min();
    if (x >= static_cast<A>(limits::max())) return limits::max();
    return static_cast<accumulator_t<To>>(x);
  }
};

struct divisor_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A quotient, A divisor) const {
    return -dy * quotient / divisor;
  }
};

/// Operands that tie share the gradient.
template <class Wins>
struct winner_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A own, A other) const {
    return choose(own == other, dy / 2, choose(Wins{}(other, own), A{0}, dy));
  }
};

/// For the operand at this position.
template <int Taken>
struct clamp_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, A x, A low, A high) const {
    const A below_high = choose(maximum_op{}(x, low) > high, Taken == 2 ? dy : 0, Taken == 2 ? 0 : dy);
    return Taken == 2 ? below_high : choose((x < low) == (Taken == 1), below_high, A{0});
  }
};

template <bool Chosen>
struct selected_gradient {
  template <class A>
  GSHARD_FUNCTION A operator()(A dy, bool condition) const {
    return condition == Chosen ? dy : 0;
  }
};

template <>
inline constexpr auto gradient_of<add_op> = type_list<via<identity_op>, via<identity_op>>{};
template <>
inline constexpr auto gradient_of<subtract_op> = type_list<via<identity_op>, via<negate_op>>{};
template <>
inline constexpr auto gradient_of<negate_op> = type_list<via<negate_op>>{};
template <>
inline constexpr auto gradient_of<multiply_op> = type_list<via<multiply_op, 1>, via<multiply_op, 0>>{};
template <>
inline constexpr auto gradient_of<divide_op> = type_list<via<divide_op, 1>, via<divisor_gradient, the_result, 1>>{};
template <>
inline constexpr auto gradient_of<minimum_op> =
    type_list<via<winner_gradient<std::less<>>, 0, 1>, via<winner_gradient<std::less<>>, 1, 0>>{};
template <>
inline constexpr auto gradient_of<maximum_op> =
    type_list<via<winner_gradient<std::greater<>>, 0, 1>, via<winner_gradient<std::greater<>>, 1, 0>>{};
template <>
inline constexpr auto gradient_of<clamp_op> =
    type_list<via<clamp_gradient<0>, 0, 1, 2>, via<clamp_gradient<1>, 0, 1, 2>, via<clamp_gradient<2>, 0, 1, 2>>{};
template <>
inline constexpr auto gradient_of<select_op> =
    type_list<via<void>, via<selected_gradient<true>, 0>, via<selected_gradient<false>, 0>>{};

}  // namespace gshard::detail
