#pragma once

#include <optional>
#include <type_traits>

#include "gshard/moe/capacity.hpp"
#include "gshard/moe/router_inputs.hpp"
#include "gshard/ops/read.hpp"

namespace gshard {

namespace detail {

void check_choices(const router_choices& router);

}  // namespace detail

namespace moe {

template <tensor Logits>
struct slot_options {
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = dropless;
  decltype(router_inputs<Logits>::padding) padding = std::nullopt;
  /// A GPU throws at the host's next wait. Unchecked, an expert that does not exist is no choice.
  bool check_choices = true;
};

/// Finishes a user's router. `choices` and `weights` are [G, S, K], split as the logits are or less, and a negative
/// choice is none. All first choices take slots in token order, then all second choices, and so on. The logits give the
/// losses. One all-reduce checks that no token names an expert twice, or one that does not exist.
template <tensor Logits, tensor Choices, tensor Weights>
[[nodiscard]] detail::routing_for<Logits> assign_slots(const Logits& logits, const Choices& choices,
                                                       const Weights& weights,
                                                       const std::type_identity_t<slot_options<Logits>>& options = {}) {
  using namespace detail;
  constexpr bool valid = check_logits<Logits>();
  constexpr bool types_fit = integer_element<element_of<Choices>> && floating_element<element_of<Weights>>;
  constexpr bool specs_fit =
      same_mesh<Logits, Choices, Weights> && slices_to<Choices, Logits> && slices_to<Weights, Logits>;
  static_assert(types_fit, "moe::assign_slots: choices must be integers and weights floating-point; cast them");
  static_assert(
      specs_fit || !valid,
      "moe::assign_slots: choices and weights must be [G, S, K] split as the logits are or less; use shard_like");
  if constexpr (valid && types_fit && specs_fit) {
    constexpr const char* operation = "moe::assign_slots";
    const array& scores = access::get(operation, logits);
    const dims shape = with_size(scores.shape, 2, choices.shape()[2]);
    if (scores.shape[2] < 1) fail(error_kind::shape, operation, ": logits of ", scores.shape, " have no experts");
    router_choices router;
    router.choices = checked_against(operation, scores, "choices",
                                     access::get(operation, cast<index_t>(shard_like(choices, logits))), shape);
    router.weights = checked_against(
        operation, scores, "weights",
        access::get(operation, cast<accumulator_t<element_of<Logits>>>(shard_like(weights, logits))), shape);
    router.padding = checked_padding(operation, scores, options.padding);
    router.experts = scores.shape[2];
    router.capacity =
        expert_capacity(operation, options.capacity, options.capacity_factor, shape[2], shape[1], router.experts);
    if (options.check_choices) check_choices(router);
    return routing_access::make(operation, router, without_padding(operation, logits, router.padding),
                                static_cast<double>(router.experts));
  } else {
    return {};
  }
}

}  // namespace moe

}  // namespace gshard
