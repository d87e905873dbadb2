#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "gshard/ops/impl/users_function.hpp"
#include "gshard/ops/local_map.hpp"

namespace gshard {

namespace detail {

/// Both of these have the function's own bytes, so one copy serves for all the routines.
template <class F>
struct function_op : pack_op {
  F f;

  template <class... A>
  GSHARD_FUNCTION auto operator()(const pack<A>&... x) const {
    return value_of(f, x...);
  }
};

template <class F, std::size_t Operand>
struct function_gradient : function_op<F> {
  template <class A, class... In>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& dy, const pack<In>&... x) const {
    return apply_to_packs(multiply_op{}, dy, differentiated_at<Operand, 1>(this->f, x...).slopes[0]);
  }
};

template <class F, class A, int... I>
const elementwise_op& compiled_function(std::integer_sequence<int, I...> /*operands*/) {
  using rules = std::conditional_t<has_derivative<F, repeated<A, decltype(I)>...>,
                                   type_list<via<function_gradient<F, I>, I...>...>, type_list<>>;
  static constexpr elementwise_op op{routine_of<function_op<F>, A, repeated<A, decltype(I)>...>,
                                     gradients_for<A, repeated<A, decltype(I)>...>(rules{})};
  return op;
}

}  // namespace detail

/// f(operands...) for each element, in one vectorised pass, with the broadcasting and the sharding rule of `maximum`.
/// There are up to four operands: floating-point tensors or tokens of one type, or scalars.
///
/// A call operator that is a template is given `dual` numbers, which find its derivative. One that is not is given
/// floats or doubles, and has a gradient only if `f` has a member derivative(operands...). That gives the derivative,
/// or a tuple of one for each operand, and overrides the dual numbers too.
template <class F, detail::operand_or_scalar... Xs>
  requires(detail::operand<Xs> || ...)
[[nodiscard]] auto elementwise(const F& f, Xs... operands) {
  using namespace detail;
  constexpr const char* operation = "elementwise";
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, Xs...>;
  constexpr bool is_few = sizeof...(Xs) <= most_elementwise_operands;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("elementwise", rule);
  static_assert(is_few, "elementwise: there are more than 4 operands; make the scalars fields of the function");
  using T = element_of<leader<Xs...>>;
  using A = accumulator_t<floating_or_float<leader<Xs...>>>;
  using result = rebound<leader<Xs...>, T, rule.result>;
  if constexpr (check_function<F, repeated<A, Xs>...>() && is_few && rule.fault == elementwise_fault::none) {
    const context_ptr ranks = access::get(operation, leader_of(operands...)).ranks;
    const operation_span span(*ranks, operation);
    std::array values{operand_variable<T, false>(operation, ranks, operands)...};
    std::array<value_id, sizeof...(Xs)> sources{};
    for (std::size_t i = 0; i < sources.size(); ++i) sources[i] = source_of(values[i]);
    const auto& op = compiled_function<F, A>(std::make_integer_sequence<int, sizeof...(Xs)>{});
    variable y = map_variables(operation, op, dtype_of<T>, layout_of<result>, values,
                               std::make_shared<const function_op<F>>(function_op<F>{{}, f}));
    if constexpr (!has_derivative<F, repeated<A, Xs>...>) {
      y = without_gradient(operation, "make the function a template, or give it a member `derivative`", std::move(y),
                           sources);
    }
    return made_like<result>(leader_of(operands...), std::move(y));
  } else {
    return result{};
  }
}

}  // namespace gshard
