#pragma once

#include <vector>

#include "gshard/core/reshard.hpp"

namespace gshard::detail {

call call_for(collective kind, const char* operation, axis_set axes, const array& x, const layout& to);

using box_of_rank = function_ref<box(int)>;

/// For each member of a group, the part of this rank's shard that lies in that member's box.
std::vector<parcel> overlaps(const array& x, const group& members, box_of_rank theirs);

std::vector<parcel> overlaps(const array& x, const group& members, const array& other);

/// Reduces the ranks' shards element by element, in place if the array can donate. The layout is left alone.
array all_reduced(const char* operation, array x, axis_set axes, reduce_op op);

array gathered_along(const char* operation, array x, int dim);

/// The shape of a statistic of which each shard along `dim` makes `count` values.
dims per_shard_shape(const array& x, int dim, index_t count);

}  // namespace gshard::detail
