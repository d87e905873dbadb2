#pragma once

#include <string>

#include "gshard/moe/assign_slots.hpp"
#include "gshard/ops/impl/index_check.hpp"

namespace gshard::detail {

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

inline std::string describe_bad_choices(const bad_input& fault) {
  return text(fault.found, " tokens choose one expert twice, or one past the last of ", fault.limits[0]);
}

GSHARD_DETAIL_INLINE void check_choices(const router_choices& router) {
  constexpr const char* operation = "moe::assign_slots";
  const operation_span span(router.choices, operation);
  const array& choices = router.choices;
  const array bad = uninitialized(operation, choices.ranks, dtype::i64, choices.placed.without_dim(2),
                                  {choices.shape[0], choices.shape[1]});
  bad.space().for_each(bad.local.size(), choices.shape[2],
                       bad_choice_kernel{choices.shape[2], router.experts, choices.values<index_t>(),
                                         router.padding.values<bool>(), bad.values<index_t>()});
  const array total = reduce_variable(operation, bad, 0b11, false, {});
  report_unless(total.space(), {operation, describe_bad_choices, 0, {router.experts, 0}}, total.values<index_t>(), 0);
}

}  // namespace gshard::detail
