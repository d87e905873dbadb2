#pragma once

#include <string_view>
#include <utility>

#include "gshard/core/mesh.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

/// `which` is "the tensor", or names it.
[[noreturn]] inline void fail_absent(const char* operation, std::string_view which, absence cause) {
  fail(error_kind::invalid_argument, operation, ": ", which, " has no values; ",
       cause == absence::declared      ? "it was declared, so load it first"
       : cause == absence::other_stage ? "it is kept on another stage, so use it there or call gather_from_stages"
                                       : "it is the gradient of a frozen weight");
}

[[noreturn]] inline void fail_packed(const char* operation, std::string_view which) {
  fail(error_kind::invalid_argument, operation, ": ", which,
       " is packed, so only products can read it; use unpacked() for its values");
}

namespace tag {

/// What tensors and moe::tokens share: an array that only the library can reach.
class handle {
 protected:
  handle() = default;
  explicit handle(variable data) : array_(std::move(data)) { array_.is_frozen = static_cast<bool>(array_.packed); }

  [[nodiscard]] const variable& get(const char* operation) const {
    if (array_.packed && array_.absent == absence::none) fail_packed(operation, "the tensor");
    return weights(operation);
  }

  /// For those that take a packed tensor too.
  [[nodiscard]] const variable& weights(const char* operation) const {
    if (array_.absent != absence::none) fail_absent(operation, "the tensor", array_.absent);
    return array_.later ? array_.later->value_of(array_) : outline(operation);
  }

  /// For those that read no values.
  [[nodiscard]] const variable& outline(const char* operation) const {
    if (!array_.ranks) {
      fail(error_kind::invalid_argument, operation, ": the tensor is empty; it was moved from or never assigned");
    }
    return array_;
  }

 private:
  friend struct detail::access;

  // These are for a walk through trees, which knows a handle only by name.
  friend bool& frozen_mark(handle& x) { return x.array_.is_frozen; }
  friend stage_mark& stage_mark_of(handle& x) { return x.array_.stage; }
  friend bool is_on_other_stage(const handle& x) { return x.array_.absent == absence::other_stage; }
  friend bool is_missing_gradient(const handle& x) { return x.array_.absent == absence::gradient_of_frozen; }

  variable array_;
};

}  // namespace tag

using tag::handle;

/// The typed layer's way into the untyped core and back.
struct access {
  template <class X, class... Parts>
  static X make(Parts&&... parts) {
    return X(std::forward<Parts>(parts)...);
  }

  static const variable& get(const char* operation, const handle& x) { return x.get(operation); }

  static const variable& weights(const char* operation, const handle& x) { return x.weights(operation); }

  static const variable& outline_of(const char* operation, const handle& x) { return x.outline(operation); }

  /// Empties the handle, so that the storage can be donated if no other handle has it.
  static variable take(const char* operation, handle& x) { return std::move(held_by(operation, x)); }

  /// The same for those that take a packed tensor, or values that are deferred.
  static variable take_as_it_is(const char* operation, handle& x) {
    if (!x.array_.later) static_cast<void>(x.weights(operation));
    return std::move(x.array_);
  }

  /// For those that rebind a handle to a value of the same type.
  static variable& held_by(const char* operation, handle& x) {
    realise(x.array_);
    static_cast<void>(x.get(operation));
    return x.array_;
  }

  /// Perhaps empty.
  static variable& contents(handle& x) { return x.array_; }

  template <class Mesh>
  static const context_ptr& context_of(const Mesh& mesh) {
    return mesh.context_;
  }

  template <class Tokens>
  static const auto& plan_of(const Tokens& rows) {
    return rows.plan_;
  }

  template <class Stored>
  static const auto& pieces_of(const Stored& source) {
    return source.pieces_;
  }

  template <class Spatial>
  static const dims& numbers_of(const Spatial& option) {
    return option.numbers_;
  }

  template <class Mesh>
  static const mesh_request& grid_of(const mesh_sizes<Mesh>& sizes) {
    return sizes.grid_;
  }
};

}  // namespace gshard::detail
