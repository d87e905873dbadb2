#pragma once

// Arithmetic, comparison, selection and casts. Each broadcasts as NumPy does, and none communicates.

#include <array>
#include <cmath>
#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>

#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {

namespace detail {

struct identity_op;
struct add_op;
struct subtract_op;
struct multiply_op;
struct divide_op;
struct negate_op;
struct minimum_op;
struct maximum_op;
struct clamp_op;
struct select_op;
template <class To>
struct saturate_op;

template <class A, class B>
constexpr auto chosen_element() {
  if constexpr (operand<A> || operand<B>) {
    return element_of<leader<A, B>>{};
  } else {
    return std::common_type_t<A, B>{};
  }
}

}  // namespace detail

GSHARD_DETAIL_BINARY(operator+, "operator+", add_op, number, sum)
GSHARD_DETAIL_BINARY(operator-, "operator-", subtract_op, number, sum)
GSHARD_DETAIL_BINARY(operator*, "operator*", multiply_op, number, product)
/// Integer division truncates, and gives 0 for a divisor of 0.
GSHARD_DETAIL_BINARY(operator/, "operator/", divide_op, number, quotient)
GSHARD_DETAIL_UNARY(operator-, "operator-", negate_op, number, sum)

GSHARD_DETAIL_BINARY(operator==, "operator==", test_op<std::equal_to<>>, any, none)
GSHARD_DETAIL_BINARY(operator!=, "operator!=", test_op<std::not_equal_to<>>, any, none)
GSHARD_DETAIL_BINARY(operator<, "operator<", test_op<std::less<>>, number, none)
GSHARD_DETAIL_BINARY(operator<=, "operator<=", test_op<std::less_equal<>>, number, none)
GSHARD_DETAIL_BINARY(operator>, "operator>", test_op<std::greater<>>, number, none)
GSHARD_DETAIL_BINARY(operator>=, "operator>=", test_op<std::greater_equal<>>, number, none)
GSHARD_DETAIL_BINARY(operator&&, "operator&&", test_op<std::logical_and<>>, boolean, none)
GSHARD_DETAIL_BINARY(operator||, "operator||", test_op<std::logical_or<>>, boolean, none)
GSHARD_DETAIL_UNARY(operator!, "operator!", test_op<std::logical_not<>>, boolean, none)

/// A NaN in either operand gives NaN.
GSHARD_DETAIL_BINARY(minimum, "minimum", minimum_op, number, none)
GSHARD_DETAIL_BINARY(maximum, "maximum", maximum_op, number, none)

/// minimum(maximum(x, low), high) in one pass. The gradient goes to x where it is within the bounds or on one, and else
/// to the bound that was taken.
template <detail::operand X, detail::operand_or_scalar Low, detail::operand_or_scalar High>
[[nodiscard]] auto clamp(X x, Low low, High high) {
  constexpr auto rule = detail::uniform_rule<detail::domain::number, detail::linearity::none, X, Low, High>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("clamp", rule);
  return detail::apply_uniform<rule, detail::clamp_op>("clamp", x, low, high);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is an operator
#define GSHARD_COMPOUND(symbol, linear)                                                                  \
  template <detail::operand X, detail::operand_or_scalar B>                                              \
  X& operator symbol##=(X & x, B b) {                                                                    \
    constexpr bool keeps_type = std::same_as<decltype(x symbol b), X>;                                   \
    constexpr auto rule = detail::uniform_rule<detail::domain::number, detail::linearity::linear, X, B>; \
    static_assert(keeps_type || rule.fault != detail::elementwise_fault::none,                           \
                  "operator" #symbol                                                                     \
                  "=: the result's spec differs from the left operand's; use shard_like, or "            \
                  "assign to a new tensor");                                                             \
    if constexpr (keeps_type) x = x symbol std::move(b);                                                 \
    return x;                                                                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// These rebind the left handle, and leave it as it was if they throw.
GSHARD_COMPOUND(+, sum)
GSHARD_COMPOUND(-, sum)
GSHARD_COMPOUND(*, product)
GSHARD_COMPOUND(/, quotient)
#undef GSHARD_COMPOUND

/// `a` where the condition holds, else `b`.
template <detail::operand C, detail::operand_or_scalar A, detail::operand_or_scalar B>
[[nodiscard]] auto where(C condition, A a, B b) {
  using namespace detail;
  using T = decltype(chosen_element<A, B>());
  using first = leader<C, A, B>;
  constexpr auto rule =
      infer_elementwise(linearity::none, std::array{layout_of<C>, operand_layout<A>(), operand_layout<B>()},
                        {check_domain<element_of<C>>(domain::boolean), check_operand<first, bool, C>(),
                         check_operand<first, T, A>(), check_operand<first, T, B>()});
  GSHARD_DETAIL_CHECK_ELEMENTWISE("where", rule);
  return apply_elementwise<rule, select_op, T>("where", type_list<bool, T, T>{}, condition, a, b);
}

/// A floating-point value becomes an integer by truncating and saturating, and NaN becomes 0.
template <class To, detail::operand X>
[[nodiscard]] auto cast(X x) {
  using namespace detail;
  using From = element_of<X>;
  if constexpr (std::same_as<To, From>) {
    frozen_mark(x) = false;
    return x;
  } else {
    constexpr auto rule = uniform_rule < domain::any,
                   floating_element<To> && floating_element<From> ? linearity::sum : linearity::none, X > ;
    GSHARD_DETAIL_CHECK_ELEMENTWISE("cast", rule);
    using op = std::conditional_t<floating_element<From> && integer_element<To>, saturate_op<To>, identity_op>;
    const value_id id = source_of(access::get("cast", x));
    [[maybe_unused]] const weight_mark mark = access::get("cast", x).mark_in(dtype_of<To>);
    auto result = apply_elementwise<rule, op, To>("cast", type_list<From>{}, x);
    if constexpr (floating_element<To>) {
      access::held_by("cast", result).id = id;
      access::contents(result).set_mark(mark);
    }
    return result;
  }
}

/// The same value, as a constant: no gradient flows through it.
template <detail::operand X>
[[nodiscard]] X stop_gradient(X x) {
  detail::access::held_by("stop_gradient", x).id = {};
  frozen_mark(x) = false;
  return x;
}

}  // namespace gshard
