#pragma once

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

template <class T>
constexpr fixed_vector<T, max_dims> reordered(const fixed_vector<T, max_dims>& items, const dims& order) {
  fixed_vector<T, max_dims> result;
  for (const index_t d : order) result.push_back(items[static_cast<int>(d)]);
  return result;
}

variable transpose_variable(const variable& x, const dims& order);

}  // namespace detail

/// The result's dimension i is the tensor's `Dims[i]`, with its split. It copies, and does not communicate.
template <int... Dims, tensor X>
[[nodiscard]] auto transpose(const X& x) {
  using namespace detail;
  constexpr bool is_order =
      sizeof...(Dims) == X::ndim && (axis_set{0} | ... | only(dim_index<X, Dims>)) == only(X::ndim) - 1;
  static_assert(is_order || !(checked_dim<X, Dims>::in_range && ...),
                "transpose: the dimensions are not an order of the tensor's; name each once");
  if constexpr (is_order) {
    constexpr dims order{dim_index<X, Dims>...};
    constexpr layout placed{reordered(layout_of<X>.splits, order), layout_of<X>.partial};
    return access::make<tensor_for<element_of<X>, mesh_of<X>, placed>>(
        transpose_variable(access::get("transpose", x), order));
  } else {
    return x;
  }
}

}  // namespace gshard
