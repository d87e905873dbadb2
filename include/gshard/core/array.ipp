#pragma once

#include <utility>

#include "gshard/backend/copy.hpp"
#include "gshard/core/array.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array outline(const char* operation, const context_ptr& ranks, dtype type, const layout& placed,
                                   const dims& shape) {
  check_shape(operation, shape);
  array result;
  result.ranks = ranks;
  result.type = type;
  result.placed = placed;
  result.shape = shape;
  result.local = result.box_of(ranks->rank());
  return result;
}

GSHARD_DETAIL_INLINE void allocate(const char* operation, array& target) {
  target.storage = target.space().allocate(operation, target.local.size() * bytes_of(target.type));
  target.weight = {};
}

GSHARD_DETAIL_INLINE array uninitialized(const char* operation, const context_ptr& ranks, dtype type,
                                         const layout& placed, const dims& shape) {
  array result = outline(operation, ranks, type, placed, shape);
  allocate(operation, result);
  return result;
}

GSHARD_DETAIL_INLINE array uninitialized_like(const char* operation, const array& model, dtype type) {
  return uninitialized_like(operation, model, type, model.placed, model.shape);
}

GSHARD_DETAIL_INLINE array uninitialized_like(const char* operation, const array& model, dtype type,
                                              const layout& placed, const dims& shape) {
  array result = uninitialized(operation, model.ranks, type, placed, shape);
  result.ragged = model.ragged;
  return result;
}

GSHARD_DETAIL_INLINE array zero_filled(const char* operation, const context_ptr& ranks, dtype type,
                                       const layout& placed, const dims& shape) {
  array result = uninitialized(operation, ranks, type, placed, shape);
  clear(result.space(), result.data());
  return result;
}

GSHARD_DETAIL_INLINE array zeros_like(const char* operation, const array& model) {
  array result = uninitialized_like(operation, model, model.type);
  clear(result.space(), result.data());
  return result;
}

GSHARD_DETAIL_INLINE array writable(const char* operation, array x) {
  if (x.can_donate()) return x;
  array result = uninitialized_like(operation, x, x.type);
  copy(x.space(), result.data(), x.data());
  return result;
}

GSHARD_DETAIL_INLINE array squeezed(array x, int dim) {
  x.placed = x.placed.without_dim(dim);
  x.shape.erase(dim);
  x.local.offset.erase(dim);
  x.local.shape.erase(dim);
  return x;
}

GSHARD_DETAIL_INLINE array with_unit_dim(array x, int dim) {
  x.placed.splits.insert(dim, {});
  x.shape.insert(dim, 1);
  x.local.offset.insert(dim, 0);
  x.local.shape.insert(dim, 1);
  return x;
}

GSHARD_DETAIL_INLINE array converted(const char* operation, array x, dtype type) {
  if (x.type == type) return x;
  array result = uninitialized_like(operation, x, type);
  copy_converting(x.space(), result.data(), x.data());
  result.set_mark(x.mark_in(type));
  return result;
}

GSHARD_DETAIL_INLINE array added(const char* operation, array a, array b) {
  if (!a.can_donate()) std::swap(a, b);
  array total = a.can_donate() ? a : uninitialized_like(operation, a, a.type);
  add_views(a.space(), total.data(), a.data(), b.data());
  return total;
}

GSHARD_DETAIL_INLINE void check_same_mesh(const char* operation, const array& a, const array& b) {
  if (a.ranks == b.ranks) return;
  fail(error_kind::invalid_argument, operation,
       ": the operands belong to different meshes or ranks; make them all from the mesh that the body was given");
}

GSHARD_DETAIL_INLINE void match_rows(const char* operation, ragged_rows& rows, const array& x) {
  if (!x.ragged) return;
  if (rows && rows.id != x.ragged.id)
    fail(error_kind::invalid_argument, operation, ": the tokens come from different dispatches");
  rows = x.ragged;
}

GSHARD_DETAIL_INLINE box array::box_of(int rank) const { return ranks->mesh().box_of(rank, placed, shape); }

}  // namespace gshard::detail
