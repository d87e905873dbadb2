#pragma once

// The values and derivatives of a user's element-wise function, on packs.

#include <array>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/ops/dual.hpp"
#include "gshard/ops/optional_members.hpp"

namespace gshard::detail {

// A member that is not a template, or that refuses duals, takes single numbers.
template <class F, class... A>
concept takes_numbers = requires { &F::operator(); } || !std::is_invocable_v<const F&, dual<A, 0>...>;
template <class F, class... A>
concept derivative_takes_numbers =
    requires { &F::derivative; } || !requires(const F& f) { f.derivative(dual<A, 0>()...); };

template <class F>
concept names_derivative = !requires { &beside_optional_members<F>::derivative; };

template <class F, class... A>
concept has_derivative = names_derivative<F> || !takes_numbers<F, A...>;

/// `Seed` is the slope that is 1, if it is below N.
template <std::size_t N, std::size_t Seed = N, class A>
GSHARD_FUNCTION dual<A, N> seeded(const pack<A>& values) {
  dual<A, N> x;
  x.values = values;
  if constexpr (Seed < N) x.slopes[Seed] = uniform_pack<A>(1);
  return x;
}

/// For what a function of single numbers returns.
template <class A, class Result>
constexpr auto check_precision() {
  constexpr bool is_enough = !std::floating_point<Result> || sizeof(Result) >= sizeof(A);
  static_assert(is_enough,
                "elementwise: the function works in float, but the tensor holds doubles; make it take doubles");
  return is_enough;
}

template <std::size_t I, std::size_t Count, class Derivatives>
GSHARD_FUNCTION auto nth_derivative(const Derivatives& all) {
  if constexpr (Count == 1) {
    return all;
  } else {
    static_assert(
        requires { requires std::tuple_size_v<Derivatives> == Count; },
        "elementwise: `derivative` must give one value for each operand; return a tuple, a pair or an array");
    return std::get<I>(all);
  }
}

template <class F, class A, class... More>
GSHARD_FUNCTION pack<A> value_of(const F& f, const pack<A>& first, const pack<More>&... more) {
  if constexpr (!takes_numbers<F, A, More...>) {
    return dual<A, 0>(f(seeded<0>(first), seeded<0>(more)...)).values;
  } else if constexpr (check_precision<A, std::invoke_result_t<const F&, A, More...>>()) {
    return apply_to_packs([&](A x, More... others) { return static_cast<A>(f(x, others...)); }, first, more...);
  } else {
    return first;
  }
}

/// With the derivatives by the N operands from `First` on.
template <std::size_t First, std::size_t N, class A, class F, std::size_t... I, std::size_t... K, class... In>
GSHARD_FUNCTION dual<A, N> with_slopes(const F& f, std::index_sequence<I...> /*operands*/,
                                       std::index_sequence<K...> /*slopes*/, const pack<In>&... x) {
  constexpr std::size_t count = sizeof...(I);
  if constexpr (!names_derivative<F>) {
    return f(seeded<N, (I >= First ? I - First : N)>(x)...);
  } else if constexpr (derivative_takes_numbers<F, In...>) {
    dual<A, N> y = seeded<N>(value_of(f, x...));
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const auto all = f.derivative(x[lane]...);
      ((y.slopes[K][lane] = static_cast<A>(nth_derivative<First + K, count>(all))), ...);
    }
    return y;
  } else {
    dual<A, N> y = seeded<N>(value_of(f, x...));
    const auto all = f.derivative(seeded<0>(x)...);
    ((y.slopes[K] = lanes_of<A>(nth_derivative<First + K, count>(all))), ...);
    return y;
  }
}

template <std::size_t First, std::size_t N, class F, class A, class... More>
GSHARD_FUNCTION dual<A, N> differentiated_at(const F& f, const pack<A>& first, const pack<More>&... more) {
  return with_slopes<First, N, A>(f, std::index_sequence_for<A, More...>{}, std::make_index_sequence<N>{}, first,
                                  more...);
}

/// For operands of the accumulator types A.
template <class F, class... A>
constexpr auto check_function() {
  constexpr bool is_plain =
      std::is_class_v<F> && std::is_trivially_copyable_v<F> && (std::is_empty_v<F> || std::is_copy_assignable_v<F>);
  static_assert(is_plain,
                "elementwise: the function is copied to the device and kept for the backward pass, so it must be a "
                "struct of plain values or a lambda with no captures; pass what it needs as fields or operands");
  constexpr bool is_callable = requires { requires !takes_numbers<F, A...> || std::is_invocable_v<const F&, A...>; };
  static_assert(is_callable,
                "elementwise: the function cannot be called with so many operands; give it a const call operator with "
                "one parameter for each");
  return is_plain && is_callable;
}

}  // namespace gshard::detail
