#pragma once

#include <bit>
#include <concepts>

#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

/// Sums, or averages, the dimensions in `summed`, and gives the result the layout `to`.
array reduce_dims(const char* operation, const array& x, dim_set summed, bool average, const layout& to);

variable reduce_variable(const char* operation, const variable& x, dim_set summed, bool average, const layout& to);

/// With no dimensions named, all of them go, and the result is replicated.
template <bool Average, int... Dims, class X>
auto reduce_tensor(const char* operation, const X& x) {
  using T = element_of<X>;
  constexpr dim_set summed = sizeof...(Dims) == 0 ? only(X::ndim) - 1 : (dim_set{0} | ... | only(dim_index<X, Dims>));
  static_assert(
      sizeof...(Dims) == 0 || std::popcount(summed) == sizeof...(Dims) || !(checked_dim<X, Dims>::in_range && ...),
      "sum or mean: a dimension is named twice; name each once");
  constexpr layout to = sizeof...(Dims) == 0 ? layout{} : propagate_sum(layout_of<X>, summed);
  if constexpr (std::same_as<T, bool>) {
    return tensor_for<T, mesh_of<X>, to.summed()>{};
  } else {
    return access::make<tensor_for<T, mesh_of<X>, to>>(
        reduce_variable(operation, access::get(operation, x), summed, Average, to));
  }
}

}  // namespace detail

/// Removes `Dims`, with no communication: summing a split dimension gives a partial. With no `Dims` it sums everything
/// into a replicated scalar, by one all-reduce.
template <int... Dims, tensor X>
[[nodiscard]] auto sum(const X& x) {
  static_assert(!std::same_as<element_of<X>, bool>, "sum: bool is not a number; cast the tensor");
  return detail::reduce_tensor<false, Dims...>("sum", x);
}

/// Like `sum`, divided by the global number of elements summed.
template <int... Dims, tensor X>
[[nodiscard]] auto mean(const X& x) {
  static_assert(floating_element<element_of<X>>, "mean: the elements are not floating-point; cast the tensor");
  return detail::reduce_tensor<true, Dims...>("mean", x);
}

}  // namespace gshard
