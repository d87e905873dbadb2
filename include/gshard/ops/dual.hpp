#pragma once

// The numbers that a user's element-wise function computes with. Their functions are the tensors' own functors, and
// their derivatives come from those functors' gradient rules.

#include <array>
#include <cstddef>
#include <functional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/ops/impl/math_functors.hpp"

namespace gshard {

namespace detail {

template <class A>
GSHARD_FUNCTION double refuse_single_number() {
  static_assert(sizeof(A) == 0,
                "elementwise: an operand is a vector of elements, and no single number; call gshard's own exp, "
                "maximum and so on");
  return 0;
}

template <class A>
GSHARD_FUNCTION bool refuse_branch() {
  static_assert(sizeof(A) == 0,
                "elementwise: a comparison has an outcome for each of several elements, so it cannot choose a branch; "
                "write where(condition, a, b)");
  return false;
}

}  // namespace detail

/// What an element-wise function is given for each operand: a vector of neighbouring elements in the type A, each with
/// its derivatives by N of the operands. It has the arithmetic, comparisons and element-wise functions of a
/// floating-point tensor, under the same names.
template <class A, std::size_t N>
class dual {
 public:
  using value_type = A;

  /// Zero.
  GSHARD_FUNCTION dual() : values{}, slopes{} {}

  template <class Scalar>
    requires std::is_arithmetic_v<Scalar>
  GSHARD_FUNCTION dual(Scalar constant) : values(detail::uniform_pack(static_cast<A>(constant))), slopes{} {}

  /// It does not compile, but says what to write in place of `std::exp(x)` and the like.
  GSHARD_FUNCTION operator double() const { return detail::refuse_single_number<A>(); }

  detail::pack<A> values;
  std::array<detail::pack<A>, N> slopes;
};

namespace detail {

template <class X>
inline constexpr bool is_dual = false;
template <class A, std::size_t N>
inline constexpr bool is_dual<dual<A, N>> = true;

template <class... Xs>
concept dual_operands = ((is_dual<Xs> || std::is_arithmetic_v<Xs>) && ...) && (is_dual<Xs> || ...);

template <class First, class... More>
struct first_dual : std::conditional_t<is_dual<First>, std::type_identity<First>, first_dual<More..., First>> {};

namespace tag {

/// The outcome of a comparison, as 1 or 0 in each lane.
template <class A, std::size_t N>
struct dual_flags {
  pack<A> values;

  GSHARD_FUNCTION explicit operator bool() const { return refuse_branch<A>(); }

  GSHARD_FUNCTION friend dual_flags operator&&(const dual_flags& a, const dual_flags& b) {
    return {apply_to_packs(multiply_op{}, a.values, b.values)};
  }
  GSHARD_FUNCTION friend dual_flags operator!(const dual_flags& a) {
    return {apply_to_packs(subtract_op{}, uniform_pack<A>(1), a.values)};
  }
  GSHARD_FUNCTION friend dual_flags operator||(const dual_flags& a, const dual_flags& b) { return !(!a && !b); }
};

}  // namespace tag

template <class A, class X>
GSHARD_FUNCTION decltype(auto) lanes_of(const X& x) {
  if constexpr (!std::is_arithmetic_v<X>) {
    return (x.values);
  } else {
    return uniform_pack(static_cast<A>(x));
  }
}

template <int Position, class A, class... Xs>
GSHARD_FUNCTION pack<A> read_by_rule(const pack<A>& result, const Xs&... operands) {
  if constexpr (Position == the_result) {
    return result;
  } else {
    return lanes_of<A>(std::get<static_cast<std::size_t>(Position)>(std::tie(operands...)));
  }
}

/// A factor of 0 wins over one that is infinite or NaN, so that what does not reach the result cannot spoil its
/// derivative.
struct chain_rule_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A outer, A inner) const {
    return choose(outer == 0, A{0}, choose(inner == 0, A{0}, outer * inner));
  }
};

/// Adds the share of one operand, which is `own`, to the result's derivatives.
template <class Rule, int... Reads, class A, std::size_t N, class Own, class... Xs>
GSHARD_FUNCTION void add_slopes(via<Rule, Reads...> /*rule*/, dual<A, N>& y, [[maybe_unused]] const Own& own,
                                [[maybe_unused]] const Xs&... operands) {
  if constexpr (is_dual<Own> && N > 0) {
    const pack<A> outer = apply_to_packs(Rule{}, uniform_pack<A>(1), read_by_rule<Reads>(y.values, operands...)...);
    GSHARD_DETAIL_UNROLL_LANES
    for (std::size_t k = 0; k < N; ++k) {
      const pack<A> share =
          std::same_as<Rule, identity_op> ? own.slopes[k] : apply_to_packs(chain_rule_op{}, outer, own.slopes[k]);
      y.slopes[k] = apply_to_packs(add_op{}, y.slopes[k], share);
    }
  }
}

template <class Op, class... Rules, class... Xs>
GSHARD_FUNCTION auto apply_with_rules(type_list<Rules...> /*rules*/, const Xs&... operands) {
  typename first_dual<Xs...>::type y;
  y.values = apply_to_packs(Op{}, lanes_of<typename decltype(y)::value_type>(operands)...);
  if constexpr (sizeof...(Rules) > 0) (add_slopes(Rules{}, y, operands, operands...), ...);
  return y;
}

template <class Op, class... Xs>
GSHARD_FUNCTION auto apply_to_duals(const Xs&... operands) {
  return apply_with_rules<Op>(std::remove_const_t<decltype(gradient_of<Op>)>{}, operands...);
}

template <class Test>
struct flag_op {
  template <class A, class... More>
  GSHARD_FUNCTION A operator()(A first, More... more) const {
    return choose(Test{}(first, more...), A{1}, A{0});
  }
};

template <class Test, class A, std::size_t N, class... Xs>
GSHARD_FUNCTION tag::dual_flags<A, N> test_duals(std::type_identity<dual<A, N>> /*type*/, const Xs&... operands) {
  return {apply_to_packs(flag_op<Test>{}, lanes_of<A>(operands)...)};
}

struct flagged_select_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A flag, A a, A b) const {
    return choose(flag != 0, a, b);
  }
};

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define GSHARD_UNARY_OF_DUAL(function, Op)                                 \
  template <class A, std::size_t N>                                        \
  [[nodiscard]] GSHARD_FUNCTION dual<A, N> function(const dual<A, N>& x) { \
    return detail::apply_to_duals<detail::Op>(x);                          \
  }

#define GSHARD_BINARY_OF_DUALS(function, Op)                            \
  template <class X, class Y>                                           \
    requires detail::dual_operands<X, Y>                                \
  [[nodiscard]] GSHARD_FUNCTION auto function(const X& x, const Y& y) { \
    return detail::apply_to_duals<detail::Op>(x, y);                    \
  }

#define GSHARD_ARITHMETIC_OF_DUALS(symbol, Op)                                 \
  GSHARD_BINARY_OF_DUALS(operator symbol, Op)                                  \
  template <class A, std::size_t N, class Y>                                   \
  GSHARD_FUNCTION dual<A, N>& operator symbol##=(dual<A, N>& x, const Y & y) { \
    return x = x symbol y;                                                     \
  }

#define GSHARD_TEST_OF_DUAL(function)                                                      \
  template <class A, std::size_t N>                                                        \
  [[nodiscard]] GSHARD_FUNCTION auto function(const dual<A, N>& x) {                       \
    return detail::test_duals<detail::function##_op>(std::type_identity<dual<A, N>>{}, x); \
  }

#define GSHARD_COMPARISON_OF_DUALS(symbol, Test)                                                          \
  template <class X, class Y>                                                                             \
    requires detail::dual_operands<X, Y>                                                                  \
  [[nodiscard]] GSHARD_FUNCTION auto operator symbol(const X& x, const Y& y) {                            \
    return detail::test_duals<Test>(std::type_identity<typename detail::first_dual<X, Y>::type>{}, x, y); \
  }
// NOLINTEND(bugprone-macro-parentheses)

GSHARD_ARITHMETIC_OF_DUALS(+, add_op)
GSHARD_ARITHMETIC_OF_DUALS(-, subtract_op)
GSHARD_ARITHMETIC_OF_DUALS(*, multiply_op)
GSHARD_ARITHMETIC_OF_DUALS(/, divide_op)
GSHARD_UNARY_OF_DUAL(operator-, negate_op)
GSHARD_BINARY_OF_DUALS(minimum, minimum_op)
GSHARD_BINARY_OF_DUALS(maximum, maximum_op)
GSHARD_BINARY_OF_DUALS(pow, pow_op)
GSHARD_UNARY_OF_DUAL(abs, abs_op)
GSHARD_UNARY_OF_DUAL(square, square_op)
GSHARD_UNARY_OF_DUAL(sqrt, sqrt_op)
GSHARD_UNARY_OF_DUAL(rsqrt, rsqrt_op)
GSHARD_UNARY_OF_DUAL(exp, exp_op)
GSHARD_UNARY_OF_DUAL(expm1, expm1_op)
GSHARD_UNARY_OF_DUAL(log, log_op)
GSHARD_UNARY_OF_DUAL(log1p, log1p_op)
GSHARD_UNARY_OF_DUAL(sin, sin_op)
GSHARD_UNARY_OF_DUAL(cos, cos_op)
GSHARD_UNARY_OF_DUAL(tanh, tanh_op)
GSHARD_UNARY_OF_DUAL(erf, erf_op)
GSHARD_UNARY_OF_DUAL(floor, floor_op)
GSHARD_UNARY_OF_DUAL(ceil, ceil_op)
GSHARD_UNARY_OF_DUAL(round, round_op)
GSHARD_UNARY_OF_DUAL(relu, relu_op)
GSHARD_UNARY_OF_DUAL(sigmoid, sigmoid_op)
GSHARD_UNARY_OF_DUAL(softplus, softplus_op)
GSHARD_UNARY_OF_DUAL(silu, silu_op)
GSHARD_UNARY_OF_DUAL(gelu, gelu_op)
GSHARD_UNARY_OF_DUAL(gelu_tanh, gelu_tanh_op)
GSHARD_TEST_OF_DUAL(isnan)
GSHARD_TEST_OF_DUAL(isinf)
GSHARD_TEST_OF_DUAL(isfinite)
GSHARD_COMPARISON_OF_DUALS(==, std::equal_to<>)
GSHARD_COMPARISON_OF_DUALS(!=, std::not_equal_to<>)
GSHARD_COMPARISON_OF_DUALS(<, std::less<>)
GSHARD_COMPARISON_OF_DUALS(<=, std::less_equal<>)
GSHARD_COMPARISON_OF_DUALS(>, std::greater<>)
GSHARD_COMPARISON_OF_DUALS(>=, std::greater_equal<>)
#undef GSHARD_UNARY_OF_DUAL
#undef GSHARD_BINARY_OF_DUALS
#undef GSHARD_ARITHMETIC_OF_DUALS
#undef GSHARD_TEST_OF_DUAL
#undef GSHARD_COMPARISON_OF_DUALS

template <class X, class Low, class High>
  requires detail::dual_operands<X, Low, High>
[[nodiscard]] GSHARD_FUNCTION auto clamp(const X& x, const Low& low, const High& high) {
  return detail::apply_to_duals<detail::clamp_op>(x, low, high);
}

template <class A, std::size_t N>
[[nodiscard]] GSHARD_FUNCTION dual<A, N> where(const detail::tag::dual_flags<A, N>& condition,
                                               const std::type_identity_t<dual<A, N>>& a,
                                               const std::type_identity_t<dual<A, N>>& b) {
  dual<A, N> y;
  y.values = apply_to_packs(detail::flagged_select_op{}, condition.values, a.values, b.values);
  for (std::size_t k = 0; k != N; ++k)
    y.slopes[k] = apply_to_packs(detail::flagged_select_op{}, condition.values, a.slopes[k], b.slopes[k]);
  return y;
}

/// 1 where the condition holds, and else 0. A dual keeps its type A, whatever `To` is.
template <floating_element To, class A, std::size_t N>
[[nodiscard]] GSHARD_FUNCTION dual<A, N> cast(const detail::tag::dual_flags<A, N>& condition) {
  return where(condition, 1, 0);
}

template <class A, std::size_t N>
[[nodiscard]] GSHARD_FUNCTION dual<A, N> stop_gradient(const dual<A, N>& x) {
  dual<A, N> y;
  y.values = x.values;
  return y;
}

}  // namespace gshard
