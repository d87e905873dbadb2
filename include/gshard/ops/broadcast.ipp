#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "gshard/ops/broadcast.hpp"
#include "gshard/ops/impl/broadcast.hpp"

namespace gshard::detail {

inline dims broadcast_shape(const char* operation, std::span<const array> operands, int ndim) {
  dims shape = dims::filled(ndim, 1);
  for (const array& x : operands) {
    for (int d = 0, at = ndim - x.shape.size(); d < x.shape.size(); ++d, ++at) {
      if (x.shape[d] != 1) shape[at] = x.shape[d];
    }
  }
  for (const array& x : operands) {
    for (int d = 0, at = ndim - x.shape.size(); d < x.shape.size(); ++d, ++at) {
      if (x.shape[d] == shape[at] || (x.shape[d] == 1 && x.placed[d].empty())) continue;
      fail(error_kind::shape, operation, ": cannot broadcast ", x.shape, " to ", shape,
           x.shape[d] == 1 ? text(", because dimension ", d, " is split; only a whole one stretches") : "");
    }
  }
  return shape;
}

/// Makes the result, and each operand's view of the result's local shape. The operands must outlive the views.
inline array broadcast(const char* operation, std::span<array> operands, dtype type, const layout& placed,
                       std::span<view> views) {
  ragged_rows ragged;
  for (const array& x : operands) {
    check_same_mesh(operation, operands.front(), x);
    match_rows(operation, ragged, x);
  }
  array result =
      outline(operation, operands.front().ranks, type, placed, broadcast_shape(operation, operands, placed.ndim()));
  result.ragged = ragged;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    array& x = operands[i];
    box needed = x.local;
    for (int d = 0, at = placed.ndim() - x.shape.size(); d < x.shape.size(); ++d, ++at) {
      if (x.shape[d] == result.shape[at]) needed.set(d, {result.local.offset[at], result.local.shape[at]});
    }
    views[i] = x.data(needed).stretched(result.local.shape);
    if (!result.storage && x.can_donate() && x.type == type && x.local == result.local) result.storage = x.storage;
  }
  if (!result.storage) allocate(operation, result);
  return result;
}

GSHARD_DETAIL_INLINE array run_elementwise(const char* operation, map_routine routine, dtype type, const layout& placed,
                                           std::span<array> operands, const void* functor) {
  std::array<view, most_map_operands> views;
  array result = broadcast(operation, operands, type, placed, views);
  views.at(operands.size()) = result.data();
  run_map(result.space(), routine, functor, std::span(views).first(operands.size() + 1));
  return result;
}

template <class T>
array constant(const char* operation, const context_ptr& ranks, T value) {
  array result = uninitialized(operation, ranks, dtype_of<T>, {}, {});
  fill(result.space(), result.data(), value);
  return result;
}

}  // namespace gshard::detail
