#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <utility>

#include "gshard/ops/operation.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

constexpr operation_signature sum_signature(int ndim, dim_set summed) {
  labels kept;
  for (int d = 0; d < ndim; ++d) {
    if (!has(summed, d)) kept.push_back(dim_labels(ndim)[d]);
  }
  return linear_signature(ndim, kept);
}

/// Sums, or averages, the dimensions in `summed`, and gives the result the layout `to`. An average divides by their
/// number of elements less `correction`.
variable reduce_variable(const char* operation, const variable& x, dim_set summed, bool average, const layout& to,
                         double correction = 0);

/// A is the accumulator of x.
template <class A>
variable variance_variable(const variable& x, dim_set summed, double correction);

/// As int32: positive where any of the flags is set.
array largest_flags(const char* operation, const array& flags, dim_set folded);

/// A reduction of X. With no dimensions named, all of them go, and nothing stays partial.
template <class X, int... Dims>
struct reduction {
  static constexpr bool takes_all = sizeof...(Dims) == 0 && check_rows<sizeof...(Dims) != 0 || tensor<X>>();
  static constexpr dim_set summed = takes_all ? only(X::ndim) - 1 : (dim_set{0} | ... | only(dim_index<X, Dims>));
  static_assert(takes_all || std::popcount(summed) == sizeof...(Dims) || !(checked_dim<X, Dims>::in_range && ...),
                "sum, mean, variance, any or all: a dimension is named twice; name each once");
  static constexpr layout placed = takes_all ? layout{} : rule_for<X>(sum_signature(X::ndim, summed)).output(0);

  static auto totals(const char* operation, const X& x, bool average) {
    using T = element_of<X>;
    if constexpr (std::same_as<T, bool>) {
      return rebound<X, T, placed.summed()>{};
    } else {
      return made_like<rebound<X, T, placed>>(
          x, reduce_variable(operation, access::get(operation, x), summed, average, placed));
    }
  }

  static auto any(const char* operation, const X& flags) {
    using largest = rebound<X, std::int32_t, placed.summed()>;
    return made_like<largest>(flags, largest_flags(operation, access::get(operation, flags), summed)) > 0;
  }
};

}  // namespace detail

/// Removes `Dims`, with no communication: summing a split dimension gives a partial. With no `Dims` it sums everything
/// into a replicated scalar, by one all-reduce.
template <int... Dims, detail::operand X>
[[nodiscard]] auto sum(const X& x) {
  static_assert(!std::same_as<element_of<X>, bool>, "sum: bool is not a number; cast the tensor");
  return detail::reduction<X, Dims...>::totals("sum", x, false);
}

/// Like `sum`, divided by the global number of elements summed.
template <int... Dims, detail::operand X>
[[nodiscard]] auto mean(const X& x) {
  static_assert(floating_element<element_of<X>>, "mean: the elements are not floating-point; cast the tensor");
  return detail::reduction<X, Dims...>::totals("mean", x, true);
}

/// The sum of the squared deviations from `mean<Dims...>`, divided by their number less `correction`, which is NumPy's
/// ddof. The result is not partial: split `Dims` cost two all-reduces.
template <int... Dims, detail::operand X>
[[nodiscard]] auto variance(const X& x, double correction = 0) {
  using namespace detail;
  using form = reduction<X, Dims...>;
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, X>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("variance", rule);
  return made_like<rebound<X, element_of<X>, form::placed.summed()>>(
      x, variance_variable<accumulator_t<floating_or_float<X>>>(access::get("variance", x), form::summed, correction));
}

/// Whether any of the bools along `Dims`, or with none named in the whole tensor, is true. Split `Dims` cost an
/// all-reduce.
template <int... Dims, detail::operand X>
[[nodiscard]] auto any(const X& x) {
  static_assert(std::same_as<element_of<X>, bool>, "any: the elements are not bool; compare them first");
  const detail::operation_span span(detail::access::get("any", x), "any");
  return detail::reduction<X, Dims...>::any("any", x);
}

/// Whether every one is, as it is if there are none.
template <int... Dims, detail::operand X>
[[nodiscard]] auto all(const X& x) {
  static_assert(std::same_as<element_of<X>, bool>, "all: the elements are not bool; compare them first");
  const detail::operation_span span(detail::access::get("all", x), "all");
  if constexpr (std::same_as<element_of<X>, bool>) {
    return !detail::reduction<X, Dims...>::any("all", !x);
  } else {
    return detail::reduction<X, Dims...>::any("all", x);
  }
}

}  // namespace gshard
