#pragma once

// Runs an element-wise operation: broadcasting, and the reuse of a donated buffer.

#include <array>
#include <memory>
#include <span>
#include <tuple>
#include <utility>

#include "gshard/core/array.hpp"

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
template <class = void>
array broadcast(const char* operation, std::span<array> operands, dtype type, const layout& placed,
                std::span<view> views) {
  std::shared_ptr<const row_origin> origin;
  for (const array& x : operands) {
    check_same_mesh(operation, operands.front(), x);
    if (origin && x.origin && origin != x.origin) {
      fail(error_kind::invalid_argument, operation, ": the tokens come from different dispatches");
    }
    if (x.origin) origin = x.origin;
  }
  array result =
      outline(operation, operands.front().ranks, type, placed, broadcast_shape(operation, operands, placed.ndim()));
  result.origin = std::move(origin);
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
GSHARD_DETAIL_COMPILED(broadcast<>)

template <class Op, class Out, class... In>
array map_arrays(const char* operation, const layout& placed, std::array<array, sizeof...(In)> operands) {
  std::array<view, sizeof...(In)> views;
  array result = broadcast(operation, operands, dtype_of<Out>, placed, views);
  std::apply([&](const auto&... in) { map<Out, In...>(result.space(), Op{}, result.data(), in...); }, views);
  return result;
}

template <class T>
array constant(const char* operation, const context_ptr& ranks, T value) {
  array result = uninitialized(operation, ranks, dtype_of<T>, {}, {});
  fill(result.space(), result.data(), value);
  return result;
}

}  // namespace gshard::detail
