#pragma once

#include <memory>
#include <utility>

#include "gshard/backend/map.hpp"
#include "gshard/core/context.hpp"

namespace gshard::detail {

/// Says how rows whose number depends on the data came to be on this rank. See moe/itinerary.hpp.
struct row_origin {
  index_t serial = 0;  // the same on every rank, and different for each dispatch that crosses ranks
  axis_set axes = 0;   // along which ranks hold different rows
};

/// One rank's handle on an untyped sharded tensor. Only the operation that makes an array writes to its storage.
struct array {
  context_ptr ranks;
  dtype type = dtype::f32;
  layout placed;
  dims shape;
  box local;
  buffer storage;
  bool adopted = false;                      // the storage is the user's, and never written
  std::shared_ptr<const row_origin> origin;  // if set, shape[0] is this rank's own row count

  // Out of line, because every typed call copies or drops arrays, and inlining that slows users' builds.
  [[gnu::noinline]] array() = default;
  [[gnu::noinline]] array(const array&) = default;
  [[gnu::noinline]] array(array&&) noexcept = default;
  [[gnu::noinline]] array& operator=(const array&) = default;
  [[gnu::noinline]] array& operator=(array&&) noexcept = default;
  [[gnu::noinline]] ~array() = default;

  [[nodiscard]] executor& space() const { return ranks->space(); }
  [[nodiscard]] view data() const { return view::dense(storage.get(), type, local.shape); }

  template <class T>
  [[nodiscard]] T* values() const {
    return as<T>(storage.get());
  }

  /// The same for a user, who may read them on the host.
  template <class T>
  [[nodiscard]] const T* readable() const {
    return as<T>(space().is_dry() ? space().zeros(data().bytes()) : storage.get());
  }

  /// The elements at these global coordinates, all of which this rank must hold.
  [[nodiscard]] view data(const box& part) const {
    dims offset = part.offset;
    for (int d = 0; d < offset.size(); ++d) offset[d] -= local.offset[d];
    return data().part(offset, part.shape);
  }

  [[nodiscard]] box box_of(int rank) const { return ranks->mesh().box_of(rank, placed, shape); }
  [[nodiscard]] bool can_donate() const { return !adopted && storage.use_count() == 1; }
};

/// Names the work of a scope in traces. An operation within another counts as part of that one.
class operation_span {
 public:
  operation_span(context& ranks, const char* name, span_kind kind = span_kind::operation)
      : ranks_(ranks.space().sink && ranks.current_operation == nullptr ? &ranks : nullptr),
        span_(ranks_ != nullptr ? ranks.space().sink.get() : nullptr, name, kind) {
    if (ranks_ != nullptr) ranks.current_operation = name;
  }
  operation_span(const array& operand, const char* name) : operation_span(*operand.ranks, name) {}
  operation_span(const operation_span&) = delete;
  operation_span& operator=(const operation_span&) = delete;
  ~operation_span() {
    if (ranks_ != nullptr) ranks_->current_operation = nullptr;
  }

 private:
  context* ranks_;
  trace_span span_;
};

/// An array with no storage yet.
template <class = void>
array outline(const char* operation, const context_ptr& ranks, dtype type, const layout& placed, const dims& shape) {
  check_shape(operation, shape);
  array result;
  result.ranks = ranks;
  result.type = type;
  result.placed = placed;
  result.shape = shape;
  result.local = result.box_of(ranks->rank());
  return result;
}
GSHARD_DETAIL_COMPILED(outline<>)

template <class = void>
void allocate(const char* operation, array& target) {
  target.storage = target.space().allocate(operation, target.local.size() * bytes_of(target.type));
}
GSHARD_DETAIL_COMPILED(allocate<>)

inline array uninitialized(const char* operation, const context_ptr& ranks, dtype type, const layout& placed,
                           const dims& shape) {
  array result = outline(operation, ranks, type, placed, shape);
  allocate(operation, result);
  return result;
}

inline array uninitialized_like(const char* operation, const array& model, dtype type) {
  array result = uninitialized(operation, model.ranks, type, model.placed, model.shape);
  result.origin = model.origin;
  return result;
}

inline array zero_filled(const char* operation, const context_ptr& ranks, dtype type, const layout& placed,
                         const dims& shape) {
  array result = uninitialized(operation, ranks, type, placed, shape);
  clear(result.space(), result.data());
  return result;
}

inline array zeros_like(const char* operation, const array& model) {
  array result = uninitialized_like(operation, model, model.type);
  clear(result.space(), result.data());
  return result;
}

/// The array itself if it can donate, else a copy, for an operation that goes on to write to it.
inline array writable(const char* operation, array x) {
  if (x.can_donate()) return x;
  array result = uninitialized_like(operation, x, x.type);
  copy(x.space(), result.data(), x.data());
  return result;
}

/// Drops a whole dimension of size 1.
inline array squeezed(array x, int dim) {
  x.placed = x.placed.without_dim(dim);
  x.shape.erase(dim);
  x.local.offset.erase(dim);
  x.local.shape.erase(dim);
  return x;
}

/// Inserts a whole dimension of size 1.
inline array with_unit_dim(array x, int dim) {
  x.placed.splits.insert(dim, {});
  x.shape.insert(dim, 1);
  x.local.offset.insert(dim, 0);
  x.local.shape.insert(dim, 1);
  return x;
}

/// Converts between floating-point types. An array that already has the type is returned as it is.
inline array converted(const char* operation, array x, dtype type) {
  if (x.type == type) return x;
  array result = uninitialized_like(operation, x, type);
  copy_converting(x.space(), result.data(), x.data());
  return result;
}

/// a + b, which have one layout and floating-point type. It reuses the memory of one that can donate.
template <class = void>
array added(const char* operation, array a, array b) {
  if (!a.can_donate()) std::swap(a, b);
  array total = a.can_donate() ? a : uninitialized_like(operation, a, a.type);
  with_floating(a.type,
                [&]<class T>(T /*type*/) { map<T, T, T>(a.space(), add_op{}, total.data(), a.data(), b.data()); });
  return total;
}
GSHARD_DETAIL_COMPILED(added<>)

inline void check_same_mesh(const char* operation, const array& a, const array& b) {
  if (a.ranks == b.ranks) return;
  fail(error_kind::invalid_argument, operation,
       ": the operands belong to different meshes or ranks; make them all from the mesh that the body was given");
}

}  // namespace gshard::detail
