#pragma once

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

struct note_bad_index_kernel {
  bad_index checked;
  bool is_first_check;
  const index_t* worst;
  bad_index* noted;

  GSHARD_FUNCTION void operator()(index_t /*item*/) const {
    if (!is_first_check && noted->operation != nullptr) return;
    *noted = {*worst == bad_index_rows::in_range ? nullptr : checked.operation, *worst, checked.length, checked.size};
  }
};

GSHARD_DETAIL_INLINE void check_index_range(const char* operation, const array& indices, index_t least, index_t size,
                                            index_t length) {
  executor& space = indices.space();
  const scratch worst(space, operation, dtype::i64, {});
  fold_source<maximum_op>(space, {1, indices.local.size(), 1}, true,
                          bad_index_rows{{indices.values<index_t>(), 0}, least, size - length},
                          as<index_t>(worst.data.data));
  const bool is_first_check = !space.first_bad_index;
  if (is_first_check) space.first_bad_index = space.allocate(operation, sizeof(bad_index));
  space.for_each(1, 1,
                 note_bad_index_kernel{{operation, 0, length, size},
                                       is_first_check,
                                       as<index_t>(worst.data.data),
                                       as<bad_index>(space.first_bad_index.get())});
  if (host_reads_tensors) space.throw_if_bad_index();
}

}  // namespace gshard::detail
