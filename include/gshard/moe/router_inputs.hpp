#pragma once

#include <optional>

#include "gshard/moe/routing.hpp"
#include "gshard/ops/optional_input.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {

namespace detail {

/// Checks that an argument has the shape that the logits imply.
variable checked_against(const char* operation, const array& logits, const char* what, const variable& x,
                         const dims& shape);

template <class Padding>
array checked_padding(const char* operation, const array& logits, const std::optional<Padding>& padding) {
  if (!padding) return {};
  return checked_against(operation, logits, "padding", access::get(operation, *padding),
                         {logits.shape[0], logits.shape[1]});
}

/// Zeroes the padding's rows of x [G, S, N], so that a NaN there reaches no gradient. `padding` may have no mesh.
template <class A>
variable zero_padded_rows(const variable& x, const array& padding);

template <class X>
X without_padding(const char* operation, const X& x, const array& padding) {
  return access::make<X>(zero_padded_rows<accumulator_t<element_of<X>>>(access::get(operation, x), padding));
}

}  // namespace detail

namespace moe {

/// A router's second argument.
template <tensor Logits>
struct router_inputs {
 private:
  using score_type = accumulator_t<detail::floating_or_float<Logits>>;
  using groups = detail::split_for<mesh_of<Logits>, detail::layout_of<Logits>[0].code>;

 public:
  /// Without a key, routing is deterministic, as in evaluation.
  std::optional<random::key> key = std::nullopt;
  /// [G, S], true on padding, which takes no slot and is left out of the losses.
  detail::optional_input<sharded_tensor<bool, mesh_of<Logits>, spec<groups, whole>>> padding = std::nullopt;
  /// [E], added to the scores that choose the experts, but not to the routing weights.
  detail::optional_input<sharded_tensor<score_type, mesh_of<Logits>, spec<whole>>> bias = std::nullopt;
};

}  // namespace moe

}  // namespace gshard
