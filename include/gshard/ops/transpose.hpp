#pragma once

#include "gshard/ops/operation.hpp"

namespace gshard {

namespace detail {

constexpr operation_signature transpose_signature(const dims& order) {
  labels output;
  for (const index_t d : order) output.push_back(dim_labels(order.size())[static_cast<int>(d)]);
  return linear_signature(order.size(), output);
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
    constexpr layout placed = rule_for<X>(transpose_signature(order)).output(0);
    return access::make<rebound<X, element_of<X>, placed>>(transpose_variable(access::get("transpose", x), order));
  } else {
    return x;
  }
}

}  // namespace gshard
