#pragma once

#include <optional>

#include "gshard/moe/routing.hpp"
#include "gshard/ops/optional_input.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {
namespace detail {

/// Checks that an argument has the shape that the logits imply.
inline variable checked_against(const char* operation, const array& logits, const char* what, const variable& x,
                                const dims& shape) {
  check_same_mesh(operation, logits, x);
  if (x.shape != shape) {
    fail(error_kind::shape, operation, ": an input of ", logits.shape, " needs ", what, " of ", shape, ", not ",
         x.shape);
  }
  return x;
}

template <class Padding>
array checked_padding(const char* operation, const array& logits, const std::optional<Padding>& padding) {
  if (!padding) return {};
  return checked_against(operation, logits, "padding", access::get(operation, *padding),
                         {logits.shape[0], logits.shape[1]});
}

/// Zeroes the padding's rows of x [G, S, ...], so that a NaN there reaches no gradient. `padding` may have no mesh.
template <class X>
X without_padding(const X& x, const array& padding) {
  if (!padding.ranks) return x;
  return where(access::make<tensor_for<bool, mesh_of<X>, layout_of<X>>>(with_unit_dim(padding, 2)), 0, x);
}

}  // namespace detail

namespace moe {

/// A router's second argument.
template <tensor Logits>
struct router_inputs {
 private:
  using gate_type = accumulator_t<detail::floating_or_float<Logits>>;
  using groups = detail::split_for<mesh_of<Logits>, detail::layout_of<Logits>[0].code>;

 public:
  /// Without a key, routing is deterministic, as in evaluation.
  std::optional<random::key> key = std::nullopt;
  /// [G, S], true on padding, which takes no slot and is left out of the losses.
  detail::optional_input<sharded_tensor<bool, mesh_of<Logits>, spec<groups, whole>>> padding = std::nullopt;
  /// [E], added to the scores that choose the experts, but not to the gates.
  detail::optional_input<sharded_tensor<gate_type, mesh_of<Logits>, spec<whole>>> bias = std::nullopt;
};

}  // namespace moe
}  // namespace gshard
