#pragma once

#include "gshard/backend/packed_form.hpp"
#include "gshard/core/context.hpp"

namespace gshard::detail {

/// Marks an array whose first dimension has a different length on each rank, because that depends on the data.
struct ragged_rows {
  index_t id = 0;     // on this rank, shared by the arrays that have the same rows; 0 if the array is not ragged
  axis_set axes = 0;  // along which ranks hold different rows

  explicit operator bool() const { return id != 0; }
};

/// Marks a parameter of the pass that is being differentiated, or a cast of one, so that it can be gathered ahead.
struct weight_mark {
  index_t pass = 0;
  index_t position = 0;
  const std::byte* storage = nullptr;  // a copy of the handle that has been given other storage is no longer the weight
};

/// One rank's handle on an untyped sharded tensor. Only the operation that makes an array writes to its storage.
struct array {
  context_ptr ranks;
  dtype type = dtype::f32;
  layout placed;
  dims shape;
  box local;
  buffer storage;
  bool adopted = false;  // the storage is the user's, and never written
  ragged_rows ragged;    // if set, shape[0] is this rank's own row count
  packed_form packed;    // if set, only products and core/packed.hpp can read the storage
  weight_mark weight;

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

  [[nodiscard]] box box_of(int rank) const;
  [[nodiscard]] bool can_donate() const { return !adopted && storage.use_count() == 1 && !is_weight(); }
  [[nodiscard]] bool is_weight() const { return weight.pass != 0 && weight.storage == storage.get(); }

  /// The mark of a cast of this array. Only a narrow cast has one, so a marked float is the weight itself.
  [[nodiscard]] weight_mark mark_in(dtype to) const {
    return is_weight() && type == dtype::f32 && is_narrow(to) && is_floating(to) ? weight : weight_mark{};
  }
  void set_mark(const weight_mark& mark) { weight = {mark.pass, mark.position, storage.get()}; }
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
array outline(const char* operation, const context_ptr& ranks, dtype type, const layout& placed, const dims& shape);

void allocate(const char* operation, array& target);

array uninitialized(const char* operation, const context_ptr& ranks, dtype type, const layout& placed,
                    const dims& shape);

array uninitialized_like(const char* operation, const array& model, dtype type);

/// With the model's rows, if those are ragged.
array uninitialized_like(const char* operation, const array& model, dtype type, const layout& placed,
                         const dims& shape);

array zero_filled(const char* operation, const context_ptr& ranks, dtype type, const layout& placed, const dims& shape);

array zeros_like(const char* operation, const array& model);

/// The array itself if it can donate, else a copy, for an operation that goes on to write to it.
array writable(const char* operation, array x);

/// Drops a whole dimension of size 1.
array squeezed(array x, int dim);

/// Inserts a whole dimension of size 1.
array with_unit_dim(array x, int dim);

/// Converts between floating-point types, or to or from an accumulator. An array that already has the type is returned
/// as it is.
array converted(const char* operation, array x, dtype type);

/// a + b, which have one layout and floating-point type. It reuses the memory of one that can donate.
array added(const char* operation, array a, array b);

void check_same_mesh(const char* operation, const array& a, const array& b);

/// Checks an operand against those before it, of which `rows` has the ragged ones' mark, and updates that.
void match_rows(const char* operation, ragged_rows& rows, const array& x);

}  // namespace gshard::detail
