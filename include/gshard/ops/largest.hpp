#pragma once

#include <cstdint>

#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {

/// What `largest` returns.
template <class Values, class Indices>
struct ranked {
  Values values;
  Indices indices;  ///< Global, as std::int64_t.
};

namespace detail {

enum class extreme : std::uint8_t { largest, smallest };

/// With `drops_dim`, k is 1.
template <class T>
ranked<variable, array> largest_variable(const char* operation, const variable& x, int dim, index_t k, bool drops_dim,
                                         extreme wanted);

template <class X>
inline constexpr elementwise_rule largest_rule = uniform_rule<domain::number, linearity::none, X>;

template <int Dim, bool KeepDim, class X>
auto largest_of(const char* operation, const X& x, index_t k, extreme wanted) {
  constexpr int dim = dim_index<X, Dim>;
  constexpr layout rows = largest_rule<X>.result;
  constexpr layout placed = KeepDim ? rows.with_whole_dim(dim) : rows.without_dim(dim);
  using values = rebound<X, element_of<X>, placed>;
  using indices = rebound<X, std::int64_t, placed>;
  ranked<values, indices> result;
  if constexpr (largest_rule<X>.fault == elementwise_fault::none) {
    const auto best = largest_variable<element_of<X>>(operation, access::get(operation, x), dim, k, !KeepDim, wanted);
    result = {made_like<values>(x, best.values), made_like<indices>(x, best.indices)};
  }
  return result;
}

template <class X>
auto extreme_of_all(const char* operation, const X& x, extreme wanted) {
  if constexpr (!check_rows<tensor<X>>() || X::ndim == 0) {
    return x;
  } else {
    return extreme_of_all(operation, largest_of<-1, false>(operation, x, 1, wanted).values, wanted);
  }
}

}  // namespace detail

/// The k largest along `Dim`, in descending order, with `Dim` whole. The lowest index wins a tie, and NaN counts as the
/// largest value. A split `Dim` all-gathers each shard's k best.
template <int Dim = -1, detail::operand X>
[[nodiscard]] auto largest(const X& x, std::int64_t k) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("largest", detail::largest_rule<X>);
  return detail::largest_of<Dim, true>("largest", x, k, detail::extreme::largest);
}

/// Removes `Dim`, and throws if it is empty. A NaN wins, here and in `min`.
template <int Dim, detail::operand X>
[[nodiscard]] auto max(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("max", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("max", x, 1, detail::extreme::largest).values;
}

template <int Dim, detail::operand X>
[[nodiscard]] auto min(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("min", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("min", x, 1, detail::extreme::smallest).values;
}

/// Of all the elements, as a replicated scalar.
template <detail::operand X>
[[nodiscard]] auto max(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("max", detail::largest_rule<X>);
  return detail::extreme_of_all("max", x, detail::extreme::largest);
}

template <detail::operand X>
[[nodiscard]] auto min(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("min", detail::largest_rule<X>);
  return detail::extreme_of_all("min", x, detail::extreme::smallest);
}

/// The global index of `max<Dim>`, as std::int64_t.
template <int Dim, detail::operand X>
[[nodiscard]] auto argmax(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("argmax", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("argmax", x, 1, detail::extreme::largest).indices;
}

/// That of `min<Dim>`.
template <int Dim, detail::operand X>
[[nodiscard]] auto argmin(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("argmin", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("argmin", x, 1, detail::extreme::smallest).indices;
}

}  // namespace gshard
