#pragma once

#include "gshard/ops/impl/index_check.hpp"
#include "gshard/ops/one_hot.hpp"

namespace gshard::detail {

template <class T>
struct one_hot_kernel {
  interval classes;  // this rank's
  const index_t* indices;
  T* out;

  GSHARD_FUNCTION void operator()(index_t row) const {
    const index_t index = indices[row];
    if (index < classes.offset || index - classes.offset >= classes.size) return;
    out[row * classes.size + index - classes.offset] = convert<T>(1);
  }
};

template <class T>
array mark_classes(const array& indices, const layout& placed, index_t depth) {
  const operation_span span(indices, "one_hot");
  dims shape = indices.shape;
  shape.push_back(depth);
  array result = zero_filled("one_hot", indices.ranks, dtype_of<T>, placed, shape);
  result.ragged = indices.ragged;
  check_index_range("one_hot", indices, any_negative, depth);
  const interval classes{result.local.offset.back(), result.local.shape.back()};
  result.space().for_each(indices.local.size(), 1,
                          one_hot_kernel<T>{classes, indices.values<index_t>(), result.values<T>()});
  return result;
}

}  // namespace gshard::detail
