#pragma once

// Gives tokens their places with the experts that they chose.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>

#include "gshard/core/reshard.hpp"

namespace gshard::detail {

/// ceil(factor · k · S / E) within 1..S, unless the capacity is given. With neither, nothing is dropped.
inline index_t expert_capacity(const char* operation, std::optional<index_t> capacity, std::optional<double> factor,
                               index_t k, index_t tokens, index_t experts) {
  if (capacity && *capacity < 1) {
    fail(error_kind::invalid_argument, operation, ": the capacity is ", *capacity, ", but must be at least 1");
  }
  if (capacity) return *capacity;
  const index_t most = std::max<index_t>(tokens, 1);
  if (!factor) return most;
  if (!(*factor > 0)) {
    fail(error_kind::invalid_argument, operation, ": the capacity factor is ", *factor, ", but must be positive");
  }
  const double exact = std::min(*factor * static_cast<double>(k), static_cast<double>(experts)) *
                       static_cast<double>(tokens) / static_cast<double>(experts);
  constexpr double float_rounding = 1e-7;  // in a factor such as 1.1F, which must not add a slot
  const bool is_whole = std::abs(exact - std::round(exact)) <= exact * float_rounding;
  return std::clamp<index_t>(static_cast<index_t>(is_whole ? std::round(exact) : std::ceil(exact)), 1, most);
}

/// What a router decided. Optional arrays have no mesh when they are absent.
struct router_choices {
  array choices;   // int64 [G, S, K], negative for none
  array gates;     // [G, S, K]
  array padding;   // bool [G, S], optional
  array declined;  // bool [G, S, K], optional: choices that the router itself turned down
  bool declined_use_slots = false;
  index_t experts = 0;
  index_t capacity = 0;
};

struct slot_table {
  router_choices router;
  array slots;    // int64 [G, S, K], -1 where the token does not go
  array gates;    // 0 where it does not
  array used;     // int64 [G, E]: slots handed out
  array loads;    // int64 [G, E]: slots filled
  array firsts;   // int64 [G, E]: first choices, before capacity
  array dropped;  // int64 [G]

  [[nodiscard]] index_t tokens() const { return slots.shape[1]; }
  [[nodiscard]] index_t k() const { return slots.shape[2]; }
};

/// One group per work item. The counts start at zero.
template <class F>
struct slot_kernel {
  index_t tokens;
  index_t k;
  index_t experts;
  index_t capacity;
  bool declined_use_slots;
  const index_t* choices;
  const F* offered_gates;
  const bool* padding;
  const bool* declined;
  index_t* slots;
  F* gates;
  index_t* used;
  index_t* loads;
  index_t* firsts;
  index_t* dropped;

  [[nodiscard]] GSHARD_FUNCTION index_t claim(index_t group, index_t token, index_t choice) const {
    const index_t at = token * k + choice;
    if (choices[at] < 0 || (padding != nullptr && padding[token])) return -1;
    const index_t expert = group * experts + choices[at];
    if (choice == 0) ++firsts[expert];
    const bool wanted = declined == nullptr || !declined[at];
    if (used[expert] == capacity) {
      if (wanted) ++dropped[group];
      return -1;
    }
    if (wanted || declined_use_slots) ++used[expert];
    if (wanted) ++loads[expert];
    return wanted ? used[expert] - 1 : -1;
  }

  GSHARD_FUNCTION void operator()(index_t group) const {
    for (index_t choice = 0; choice < k; ++choice) {
      for (index_t token = group * tokens; token < (group + 1) * tokens; ++token) {
        const index_t at = token * k + choice;
        slots[at] = claim(group, token, choice);
        gates[at] = slots[at] < 0 ? 0 : offered_gates[at];
      }
    }
  }
};

template <class F>
std::shared_ptr<const slot_table> fill_slots(const char* operation, const router_choices& router) {
  const array& choices = router.choices;
  const auto counts = [&](const dims& shape) {
    layout placed = layout::replicated(shape.size());
    placed[0] = choices.placed[0];
    return zero_filled(operation, choices.ranks, dtype::i64, placed, shape);
  };
  const dims per_expert{choices.shape[0], router.experts};
  const slot_table table{router,
                         uninitialized_like(operation, choices, dtype::i64),
                         uninitialized_like(operation, choices, dtype_of<F>),
                         counts(per_expert),
                         counts(per_expert),
                         counts(per_expert),
                         counts({choices.shape[0]})};
  choices.space().for_each(
      choices.local.shape[0], table.tokens() * table.k(),
      slot_kernel<F>{table.tokens(), table.k(), router.experts, router.capacity, router.declined_use_slots,
                     choices.values<index_t>(), router.gates.values<F>(), router.padding.values<bool>(),
                     router.declined.values<bool>(), table.slots.values<index_t>(), table.gates.values<F>(),
                     table.used.values<index_t>(), table.loads.values<index_t>(), table.firsts.values<index_t>(),
                     table.dropped.values<index_t>()});
  return std::make_shared<const slot_table>(table);
}
GSHARD_COMPILED(fill_slots<float>)
GSHARD_COMPILED(fill_slots<double>)

}  // namespace gshard::detail
