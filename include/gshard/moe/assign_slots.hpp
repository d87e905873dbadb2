#pragma once

#include <cstdint>
#include <optional>

#include "gshard/moe/router_inputs.hpp"
#include "gshard/ops/read.hpp"

namespace gshard {
namespace detail {

/// Marks the tokens that name an expert twice, or one that does not exist.
struct bad_choice_kernel {
  index_t k;
  index_t experts;
  const index_t* choices;
  const bool* padding;
  index_t* bad;

  GSHARD_FUNCTION void operator()(index_t token) const {
    const index_t* chosen = choices + token * k;
    bool found = false;
    for (index_t i = 0; i < k; ++i) {
      found = found || chosen[i] >= experts;
      for (index_t j = 0; j < i; ++j) found = found || (chosen[i] >= 0 && chosen[i] == chosen[j]);
    }
    bad[token] = found && (padding == nullptr || !padding[token]) ? 1 : 0;
  }
};

template <class = void>
void check_choices(const router_choices& router) {
  constexpr const char* operation = "moe::assign_slots";
  const operation_span span(router.choices, operation);
  const array& choices = router.choices;
  const array bad = uninitialized(operation, choices.ranks, dtype::i64, choices.placed.without_dim(2),
                                  {choices.shape[0], choices.shape[1]});
  bad.space().for_each(bad.local.size(), choices.shape[2],
                       bad_choice_kernel{choices.shape[2], router.experts, choices.values<index_t>(),
                                         router.padding.values<bool>(), bad.values<index_t>()});
  const index_t count = host_copy<index_t>(operation, reduce_dims<index_t>(operation, bad, 0b11, false, {})).front();
  if (count == 0) return;
  fail(error_kind::invalid_argument, operation, ": ", count,
       " tokens choose one expert twice, or one past the last of ", router.experts);
}
GSHARD_DETAIL_COMPILED(check_choices<>)

}  // namespace detail

namespace moe {

template <tensor Logits>
struct slot_options {
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = dropless;
  decltype(router_inputs<Logits>::padding) padding = std::nullopt;
  /// Checking makes the host wait for a GPU. Without it, an expert that does not exist is no choice.
  bool check_choices = true;
};

/// Finishes a user's router. `choices` and `gates` are [G, S, K], split as the logits are or less, and a negative
/// choice is none. All first choices take slots in token order, then all second choices, and so on. The logits give the
/// losses. One all-reduce checks that no token names an expert twice, or one that does not exist.
template <tensor Logits, tensor Choices, tensor Gates>
[[nodiscard]] detail::routing_for<Logits> assign_slots(const Logits& logits, const Choices& choices, const Gates& gates,
                                                       const std::type_identity_t<slot_options<Logits>>& options = {}) {
  using namespace detail;
  constexpr bool valid = check_logits<Logits>();
  constexpr bool types_fit = std::signed_integral<element_of<Choices>> && floating_element<element_of<Gates>>;
  constexpr bool specs_fit =
      same_mesh<Logits, Choices, Gates> && slices_to<Choices, Logits> && slices_to<Gates, Logits>;
  static_assert(types_fit, "moe::assign_slots: choices must be integers and gates floating-point; cast them");
  static_assert(
      specs_fit || !valid,
      "moe::assign_slots: choices and gates must be [G, S, K] split as the logits are or less; use shard_like");
  if constexpr (valid && types_fit && specs_fit) {
    constexpr const char* operation = "moe::assign_slots";
    const array& scores = access::get(operation, logits);
    const dims shape = with_size(scores.shape, 2, choices.shape()[2]);
    if (scores.shape[2] < 1) fail(error_kind::shape, operation, ": logits of ", scores.shape, " have no experts");
    router_choices router;
    router.choices = checked_against(operation, scores, "choices",
                                     access::get(operation, cast<index_t>(shard_like(choices, logits))), shape);
    router.gates = checked_against(
        operation, scores, "gates",
        access::get(operation, cast<accumulator_t<element_of<Logits>>>(shard_like(gates, logits))), shape);
    router.padding = checked_padding(operation, scores, options.padding);
    router.experts = scores.shape[2];
    router.capacity =
        expert_capacity(operation, options.capacity, options.capacity_factor, shape[2], shape[1], router.experts);
    if (options.check_choices) check_choices(router);
    return routing_access::make(operation, router, without_padding(logits, router.padding),
                                static_cast<double>(router.experts));
  } else {
    return {};
  }
}

}  // namespace moe
}  // namespace gshard
