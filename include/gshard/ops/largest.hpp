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

/// With `drops_dim`, k is 1.
template <class T>
ranked<variable, array> largest_variable(const char* operation, const variable& x, int dim, index_t k, bool drops_dim);

template <class X>
inline constexpr elementwise_rule largest_rule = uniform_rule<domain::number, linearity::none, X>;

template <int Dim, bool KeepDim, class X>
auto largest_of(const char* operation, const X& x, index_t k) {
  constexpr int dim = dim_index<X, Dim>;
  constexpr layout rows = largest_rule<X>.result;
  constexpr layout placed = KeepDim ? rows.with_whole_dim(dim) : rows.without_dim(dim);
  using values = tensor_for<element_of<X>, mesh_of<X>, placed>;
  using indices = tensor_for<std::int64_t, mesh_of<X>, placed>;
  ranked<values, indices> result;
  if constexpr (largest_rule<X>.fault == elementwise_fault::none) {
    const auto best = largest_variable<element_of<X>>(operation, access::get(operation, x), dim, k, !KeepDim);
    result = {access::make<values>(best.values), access::make<indices>(best.indices)};
  }
  return result;
}

}  // namespace detail

/// The k largest along `Dim`, in descending order, with `Dim` whole. The lowest index wins a tie, and NaN counts as the
/// largest value. A split `Dim` all-gathers each shard's k best.
template <int Dim = -1, tensor X>
[[nodiscard]] auto largest(const X& x, std::int64_t k) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("largest", detail::largest_rule<X>);
  return detail::largest_of<Dim, true>("largest", x, k);
}

/// Removes `Dim`, and throws if it is empty.
template <int Dim, tensor X>
[[nodiscard]] auto max(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("max", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("max", x, 1).values;
}

/// The global index of `max<Dim>`, as std::int64_t.
template <int Dim, tensor X>
[[nodiscard]] auto argmax(const X& x) {
  GSHARD_DETAIL_CHECK_ELEMENTWISE("argmax", detail::largest_rule<X>);
  return detail::largest_of<Dim, false>("argmax", x, 1).indices;
}

}  // namespace gshard
