#pragma once

#include <memory>

#include "gshard/backend/map.hpp"
#include "gshard/moe/dropout.hpp"
#include "gshard/moe/impl/dispatch.hpp"

namespace gshard::detail {

struct row_number_op {
  double experts;
  double expert;

  GSHARD_FUNCTION double operator()(double token) const { return token * experts + expert; }
};

GSHARD_DETAIL_INLINE void fill_token_mask(const std::shared_ptr<const dispatch_plan>& plan, const array& kept,
                                          random::key key, float threshold) {
  constexpr const char* operation = "moe::dropout";

  const array& slots = plan->table->slots;
  const array tokens = uninitialized(operation, kept.ranks, dtype::f64, slots.placed, with_size(slots.shape, 2, 1));
  fill_positions<double>(tokens, row_major_strides(tokens.shape));
  const array numbers = to_experts<double>(operation, tokens, plan, row_content::unweighted).take();
  for (index_t i = 0; i < plan->experts.size; ++i) {
    const interval rows = plan->rows_of({i, 1});
    const view own = numbers.data().slice(0, rows.offset, rows.size);
    const row_number_op op{static_cast<double>(plan->table->router.experts),
                           static_cast<double>(plan->experts.offset + i)};
    map<double, double>(kept.space(), op, own, own);
  }
  fill_rows_at_least(kept, numbers.values<const double>(), key, threshold);
}

}  // namespace gshard::detail
