#pragma once

// The types of element-wise operations, and the messages for operands that do not fit.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "gshard/ops/broadcast.hpp"
#include "gshard/ops/operand.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard::detail {

struct elementwise_op;

/// The compiled form of a functor and its gradient, for these accumulator types.
template <class Op, class Out, class... In>
const elementwise_op& elementwise_of();

/// Applies an operation, and records its gradient. It empties the operands, and may reuse their memory. An empty
/// functor need not be given.
variable map_variables(const char* operation, const elementwise_op& op, dtype type, const layout& placed,
                       std::span<variable> operands, const std::shared_ptr<const void>& functor = nullptr);

template <class Test>
struct test_op;

template <class Op>
inline constexpr bool gives_bool = false;

template <class Test>
inline constexpr bool gives_bool<test_op<Test>> = true;

/// How an operation treats partials.
enum class linearity : std::uint8_t { none, sum, product, quotient };

/// The element types that an operation takes.
enum class domain : std::uint8_t { any, number, floating, boolean };

enum class elementwise_fault : std::uint8_t {
  none,
  meshes,
  kinds,
  elements,
  fraction,
  needs_number,
  needs_floating,
  needs_boolean,
  conflict,
  nonlinear,
  unequal_addends,
  shared_partial_axis,
};

template <class T>
constexpr elementwise_fault check_domain(domain takes) {
  if (takes == domain::number && std::same_as<T, bool>) return elementwise_fault::needs_number;
  if (takes == domain::floating && !floating_element<T>) return elementwise_fault::needs_floating;
  if (takes == domain::boolean && !std::same_as<T, bool>) return elementwise_fault::needs_boolean;
  return elementwise_fault::none;
}

/// Whether X can stand for a T beside the operand Leader.
template <class Leader, class T, class X>
constexpr elementwise_fault check_operand() {
  if constexpr (scalar<X>) {
    return floating_element<T> || std::integral<X> ? elementwise_fault::none : elementwise_fault::fraction;
  } else {
    if (!same_mesh<Leader, X>) return elementwise_fault::meshes;
    if (!operand_kind<Leader>::template accepts<X>) return elementwise_fault::kinds;
    return std::same_as<element_of<X>, T> ? elementwise_fault::none : elementwise_fault::elements;
  }
}

template <class X>
constexpr layout operand_layout() {
  if constexpr (scalar<X>) {
    return {};
  } else {
    return layout_of<X>;
  }
}

struct elementwise_rule {
  elementwise_fault fault = elementwise_fault::none;
  layout result;
};

template <std::size_t N>
constexpr elementwise_rule infer_elementwise(linearity rule, std::array<layout, N> operands,
                                             std::initializer_list<elementwise_fault> type_faults) {
  elementwise_fault fault = elementwise_fault::none;
  for (std::size_t i = 0; i < N; ++i) {
    const bool linear = rule != linearity::none && (rule != linearity::quotient || i == 0);
    if (!linear && operands[i].partial != 0) fault = elementwise_fault::nonlinear;
    if (rule != linearity::sum || i == 0) continue;
    if (operands[i].partial != operands[0].partial) fault = elementwise_fault::unequal_addends;
    operands[i].partial = 0;
  }
  const auto [result, clash] = propagate_elementwise(operands);
  if (fault == elementwise_fault::none && clash != conflict::none) {
    fault = clash == conflict::partial_not_alone ? elementwise_fault::shared_partial_axis : elementwise_fault::conflict;
  }
  for (const elementwise_fault found : type_faults) {
    if (found != elementwise_fault::none) return {found, result.summed()};
  }
  return {fault, fault == elementwise_fault::none ? result : result.summed()};
}

/// A scalar stands for a T. In arithmetic it keeps the precision and the range of T's accumulator, as in PyTorch.
template <class T, bool Rounds, class X>
variable operand_variable(const char* operation, const context_ptr& ranks, X& x) {
  if constexpr (scalar<X>) {
    using exact = std::conditional_t<Rounds || !floating_element<T>, T, accumulator_t<T>>;
    return constant(operation, ranks, widened(scalar_as<exact>(operation, x)));
  } else {
    return access::take(operation, x);
  }
}

/// Applies Op to operands that stand for the types `In`. After a fault it only has to name a type.
template <elementwise_rule Rule, class Op, class Out, class... In, class... Xs>
auto apply_elementwise(const char* operation, type_list<In...> /*types*/, Xs&... operands) {
  using result = rebound<leader<Xs...>, Out, Rule.result>;
  if constexpr (Rule.fault == elementwise_fault::none) {
    const auto& first = leader_of(operands...);
    const context_ptr ranks = access::get(operation, first).ranks;
    const operation_span span(*ranks, operation);
    std::array values{operand_variable<In, std::same_as<Out, bool>>(operation, ranks, operands)...};
    const elementwise_op& op = elementwise_of<Op, accumulator_t<Out>, accumulator_t<In>...>();
    // Not Rule.result, because Clang 19 miscompiles a reference to a template argument's member.
    return made_like<result>(first, map_variables(operation, op, dtype_of<Out>, layout_of<result>, values));
  } else {
    return result{};
  }
}

/// The rule of an operation whose operands all have one element type. Integer division is not linear.
template <domain Takes, linearity Linear, class... Xs>
inline constexpr elementwise_rule uniform_rule = infer_elementwise(
    Linear == linearity::quotient && !floating_element<element_of<leader<Xs...>>> ? linearity::none : Linear,
    std::array{operand_layout<Xs>()...},
    {check_operand<leader<Xs...>, element_of<leader<Xs...>>, Xs>()..., check_domain<element_of<leader<Xs...>>>(Takes)});

template <elementwise_rule Rule, class Op, class... Xs>
auto apply_uniform(const char* operation, Xs&... operands) {
  using T = element_of<leader<Xs...>>;
  using types = type_list<repeated<T, Xs>...>;

  return apply_elementwise<Rule, Op, std::conditional_t<gives_bool<Op>, bool, T>>(operation, types{}, operands...);
}

}  // namespace gshard::detail

// A static_assert takes only a literal, so naming the operation in one takes a macro.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are literals and names
#define GSHARD_DETAIL_CHECK_ELEMENTWISE(label, rule)                                                             \
  static_assert(rule.fault != detail::elementwise_fault::meshes,                                                 \
                label ": the operands are on different meshes; make them on one");                               \
  static_assert(rule.fault != detail::elementwise_fault::kinds, label                                            \
                ": tokens combine only with tokens of the same dispatch, a vector of features or a scalar; use " \
                "per_expert, or combine first");                                                                 \
  static_assert(rule.fault != detail::elementwise_fault::elements,                                               \
                label ": the element types differ, and tensors never promote; cast one operand");                \
  static_assert(rule.fault != detail::elementwise_fault::fraction,                                               \
                label ": a floating-point scalar would be truncated to the tensor's type; cast the tensor");     \
  static_assert(rule.fault != detail::elementwise_fault::needs_number,                                           \
                label ": bool is not a number; cast the tensor");                                                \
  static_assert(rule.fault != detail::elementwise_fault::needs_floating,                                         \
                label ": the elements are not floating-point; cast the tensor");                                 \
  static_assert(rule.fault != detail::elementwise_fault::needs_boolean,                                          \
                label ": the elements are not bool; compare them first");                                        \
  static_assert(rule.fault != detail::elementwise_fault::conflict,                                               \
                label ": the operands' splits conflict; give them one layout with shard or shard_like");         \
  static_assert(rule.fault != detail::elementwise_fault::nonlinear,                                              \
                label ": an operand is partial, and the operation is not linear in it; all_reduce it first");    \
  static_assert(rule.fault != detail::elementwise_fault::unequal_addends, label                                  \
                ": a partial adds only to a partial over the same axes, or the other operand would count "       \
                "once per rank; all_reduce it first");                                                           \
  static_assert(rule.fault != detail::elementwise_fault::shared_partial_axis, label                              \
                ": an operand is partial over an axis that the other is not replicated over; all_reduce it "     \
                "first")

#define GSHARD_DETAIL_UNARY(function, label, Op, takes, linear)                                      \
  template <detail::operand X>                                                                       \
  [[nodiscard]] auto function(X x) {                                                                 \
    constexpr auto rule = detail::uniform_rule<detail::domain::takes, detail::linearity::linear, X>; \
    GSHARD_DETAIL_CHECK_ELEMENTWISE(label, rule);                                                    \
    return detail::apply_uniform<rule, detail::Op>(label, x);                                        \
  }

#define GSHARD_DETAIL_BINARY(function, label, Op, takes, linear)                                        \
  template <detail::operand_or_scalar A, detail::operand_or_scalar B>                                   \
    requires(detail::operand<A> || detail::operand<B>)                                                  \
  [[nodiscard]] auto function(A a, B b) {                                                               \
    constexpr auto rule = detail::uniform_rule<detail::domain::takes, detail::linearity::linear, A, B>; \
    GSHARD_DETAIL_CHECK_ELEMENTWISE(label, rule);                                                       \
    return detail::apply_uniform<rule, detail::Op>(label, a, b);                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)
