#pragma once

#include <cstdint>

#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

template <class T>
array mark_classes(const array& indices, const layout& placed, index_t depth);

}  // namespace detail

/// Appends a dimension of `depth` classes, split by `Split`. A negative index gives a row of zeros, and one past the
/// last class throws.
template <class T, class Split = whole, tensor X>
[[nodiscard]] auto one_hot(const X& indices, std::int64_t depth) {
  using namespace detail;
  constexpr axis_list classes = spec_layout<mesh_of<X>, spec<Split>>[0];
  constexpr bool integers = integer_element<element_of<X>>;
  constexpr bool axis_is_free = (classes.set() & layout_of<X>.split_axes()) == 0;
  static_assert(integers, "one_hot: the indices are not integers; cast them");
  static_assert(!partial_tensor<X>,
                "one_hot: the indices are partial, and the operation is not linear; all_reduce them");
  static_assert(axis_is_free, "one_hot: the classes' axis already splits the indices; choose another, or whole");
  static_assert(X::ndim < max_dims, "one_hot: a tensor has at most 8 dimensions; merge some");
  if constexpr (integers && !partial_tensor<X> && axis_is_free && X::ndim < max_dims) {
    constexpr layout placed = layout_of<X>.with_last_dim(classes);
    return access::make<tensor_for<T, mesh_of<X>, placed>>(
        mark_classes<T>(access::get("one_hot", cast<std::int64_t>(indices)), placed, depth));
  } else {
    return indices;
  }
}

}  // namespace gshard
