#pragma once

#include <memory>

#include "gshard/backend/gemm.hpp"
#include "gshard/moe/dropout.hpp"
#include "gshard/moe/impl/dispatch.hpp"

namespace gshard::detail {

/// From a row's token to its place in [G, S, E].
struct row_number_kernel {
  device_cuts rows;
  index_t first_expert;
  double experts;
  double* numbers;

  GSHARD_FUNCTION void operator()(index_t row) const {
    numbers[row] = numbers[row] * experts + static_cast<double>(first_expert + rows.part_at(row));
  }
};

GSHARD_DETAIL_INLINE void fill_token_mask(const std::shared_ptr<const dispatch_plan>& plan, const array& kept,
                                          random::key key, float threshold) {
  constexpr const char* operation = "moe::dropout";

  const array& slots = plan->table->slots;
  const array tokens = uninitialized(operation, kept.ranks, dtype::f64, slots.placed, with_size(slots.shape, 2, 1));
  fill_positions<double>(tokens, row_major_strides(tokens.shape));
  const array numbers = to_experts<double>(operation, tokens, plan, row_content::unweighted).take();
  const buffer offsets = plan->counts_on_device() ? plan->device_offsets.storage
                                                  : kept.space().upload<index_t>(operation, plan->offsets());
  kept.space().for_each(plan->incoming_rows, 1,
                        row_number_kernel{{as<index_t>(offsets.get()), plan->experts.size},
                                          plan->experts.offset,
                                          static_cast<double>(plan->table->router.experts),
                                          numbers.values<double>()});
  fill_rows_at_least(kept, numbers.values<const double>(), key, threshold);
}

}  // namespace gshard::detail
