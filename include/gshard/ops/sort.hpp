#pragma once

#include <cstdint>

#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {

enum class sort_order : std::uint8_t { ascending, descending };

namespace detail {

/// The sorted values, or else their indices.
variable sort_variable(const char* operation, const variable& x, int dim, sort_order order, bool gives_values);

template <class X>
inline constexpr elementwise_rule sort_rule = uniform_rule<domain::any, linearity::none, X>;

template <class T, int Dim, class X>
auto sorted_as(const char* operation, const X& x, sort_order order, bool gives_values) {
  constexpr int dim = dim_index<X, Dim>;
  return made_like<rebound<X, T, sort_rule<X>.result.with_whole_dim(dim)>>(
      x, sort_variable(operation, access::get(operation, x), dim, order, gives_values));
}

}  // namespace detail

/// A stable sort along `Dim`, in which NaN counts as the largest value. A split `Dim` is all-gathered, and is whole in
/// the result.
template <int Dim = -1, detail::operand X>
[[nodiscard]] auto sort(const X& x, sort_order order = sort_order::ascending) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("sort", detail::sort_rule<X>);
  return detail::sorted_as<element_of<X>, Dim>("sort", x, order, true);
}

/// The indices from which `sort` takes its elements, as std::int64_t.
template <int Dim = -1, detail::operand X>
[[nodiscard]] auto argsort(const X& x, sort_order order = sort_order::ascending) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("argsort", detail::sort_rule<X>);
  return detail::sorted_as<std::int64_t, Dim>("argsort", x, order, false);
}

}  // namespace gshard
