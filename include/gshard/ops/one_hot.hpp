#pragma once

#include <cstdint>

#include "gshard/ops/operation.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

template <class T>
array mark_classes(const array& indices, const layout& placed, index_t depth);

}  // namespace detail

/// Appends a dimension of `depth` classes, split by `Split`. A negative index gives a row of zeros, and one past the
/// last class throws. Of tokens, the classes take the place of their single feature.
template <class T, class Split = whole, detail::operand X>
[[nodiscard]] auto one_hot(const X& indices, std::int64_t depth) {
  using namespace detail;
  constexpr axis_list classes = spec_layout<mesh_of<X>, spec<Split>>[0];
  constexpr bool integers = integer_element<element_of<X>>;
  constexpr bool axis_is_free = (classes.set() & layout_of<X>.split_axes()) == 0;
  static_assert(integers, "one_hot: the indices are not integers; cast them");
  constexpr bool is_summed = layout_of<X>.partial == 0;
  static_assert(is_summed, "one_hot: the indices are partial, and the operation is not linear; all_reduce them");
  static_assert(axis_is_free, "one_hot: the classes' axis already splits the indices; choose another, or whole");
  static_assert(X::ndim < max_dims, "one_hot: a tensor has at most 8 dimensions; merge some");
  if constexpr (integers && is_summed && axis_is_free && X::ndim < max_dims) {
    constexpr layout placed = (tensor<X> ? layout_of<X> : layout::replicated(1)).with_last_dim(classes);
    variable given = access::get("one_hot", cast<std::int64_t>(indices));
    drop_single_features("one_hot", {&given, 1}, ragged_inputs<X>());
    return made_like<rebound<X, T, placed>>(indices, mark_classes<T>(given, placed, depth));
  } else {
    return indices;
  }
}

}  // namespace gshard
