#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/train/value_and_grad.hpp"

namespace gshard {

namespace detail {

/// A forward pass whose backward pass is still to come.
class open_tape {
 public:
  /// `forward` gives the result's tensors.
  open_tape(const leaves& params, function_ref<leaves()> forward);

  /// Throws, and changes nothing, if it has run already or the gradients do not fit the result.
  void check(const leaves& result_gradients) const;

  void finish(const leaves& params, const leaves& result_gradients);

 private:
  std::vector<variable> results_;  // with no storage
  tape record_;
  bool has_run_ = false;
};

}  // namespace detail

/// The backward pass of a `vjp`. It holds what the forward pass kept, until it is called or dropped.
template <class Params>
class pullback_of {
 public:
  /// Takes the gradient of each of the result's tensors, in a tree like it but in any layouts, and gives the
  /// parameters' gradients, as `value_and_grad` does. It can be called once.
  template <class Gradients>
  [[nodiscard]] Params operator()(const Gradients& result_gradients) const {
    const detail::leaves given = detail::leaves_of("vjp", result_gradients);
    state_->record.check(given);
    Params gradients = std::move(state_->params);
    state_->record.finish(detail::leaves_of("vjp", gradients), given);
    return gradients;
  }

 private:
  friend struct detail::access;

  struct state {
    Params params;
    detail::open_tape record;
  };

  pullback_of(Params params, detail::open_tape record)
      : state_(std::make_shared<state>(state{std::move(params), std::move(record)})) {}

  std::shared_ptr<state> state_;
};

/// Calls f(params), which may give any tree, and returns a pair: that result, and its `pullback_of`. Neither this nor
/// the pullback can be called inside `value_and_grad`, except by the rule of a `custom_vjp`.
template <class F, class Params>
[[nodiscard]] auto vjp(F&& f, Params params) {
  using namespace detail;
  static_assert(!borrows<Params>(),
                "vjp: the parameters have references, pointers or const fields, so they cannot be copied to hold the "
                "gradients; use std::tuple for std::tie");
  std::optional<std::remove_cvref_t<std::invoke_result_t<F&, const Params&>>> result;
  open_tape record(leaves_of("vjp", params),
                   [&] { return leaves_of("vjp", result.emplace(f(std::as_const(params)))); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the forward pass has run
  return std::pair(std::move(*result), access::make<pullback_of<Params>>(std::move(params), std::move(record)));
}

}  // namespace gshard
