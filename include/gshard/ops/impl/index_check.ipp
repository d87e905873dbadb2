#pragma once

#include <string>

#include "gshard/backend/fold.hpp"
#include "gshard/ops/impl/index_check.hpp"

namespace gshard::detail {

/// The indices that are out of range, and `in_range` for the others.
struct bad_index_rows {
  static constexpr index_t in_range = maximum_op::neutral<index_t>;

  stored_rows<index_t> indices;
  index_t least;
  index_t most;

  GSHARD_FUNCTION pack<index_t> operator()(index_t row, index_t column, index_t count) const {
    const auto if_bad = [low = least, high = most](index_t index) {
      return index >= low && index <= high ? in_range : index + static_cast<index_t>(index == in_range);
    };
    return apply_to_packs(if_bad, indices(row, column, count));
  }
};

struct note_fault_kernel {
  bad_input fault;
  const index_t* found;
  index_t harmless;
  bool is_first_check;
  bad_input* noted;

  GSHARD_FUNCTION void operator()(index_t /*item*/) const {
    if (!is_first_check && noted->operation != nullptr) return;
    *noted = {*found == harmless ? nullptr : fault.operation, fault.describe, *found, fault.limits};
  }
};

GSHARD_DETAIL_INLINE void report_unless(executor& space, const bad_input& fault, const index_t* found,
                                        index_t harmless) {
  const bool is_first_check = !space.first_bad_input;
  if (is_first_check) space.first_bad_input = space.allocate(fault.operation, sizeof(bad_input));
  space.for_each(1, 1,
                 note_fault_kernel{fault, found, harmless, is_first_check, as<bad_input>(space.first_bad_input.get())});
  if (host_reads_tensors) space.throw_if_bad_input();
}

inline std::string describe_bad_index(const bad_input& fault) {
  const auto [length, size] = fault.limits;
  return text("the index ", fault.found, length == 1 ? "" : text(", with ", length, " elements from there,"),
              " is out of range for a size of ", size);
}

GSHARD_DETAIL_INLINE void check_index_range(const char* operation, const array& indices, index_t least, index_t size,
                                            index_t length) {
  executor& space = indices.space();
  const scratch memory(space, operation, dtype::i64, {});
  auto* const worst = as<index_t>(memory.data.data);
  fold_rows<maximum_op>(space, 1, indices.local.size(),
                        bad_index_rows{{indices.values<index_t>(), 0}, least, size - length}, worst);
  report_unless(space, {operation, describe_bad_index, 0, {length, size}}, worst, bad_index_rows::in_range);
}

}  // namespace gshard::detail
