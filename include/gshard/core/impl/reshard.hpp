#pragma once

#include <memory>
#include <span>
#include <utility>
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

/// An array whose collectives may still be in flight.
struct arriving {
  std::shared_ptr<array> value;
  pending work;

  explicit arriving(array x) : value(std::make_shared<array>(std::move(x))) {}

  array take() {
    work.wait();
    return std::move(*value);
  }
};

/// `run_steps` with overlap. If the last step is a reduction, the result is left in the type that it was summed in.
arriving start_steps(const char* operation, array x, std::span<const step> steps, dtype type);

/// After an exception a transfer may outlast its call, and so a user's memory.
inline array in_own_memory(const char* operation, array x) {
  return x.adopted && x.ranks->overlap.is_on() ? writable(operation, std::move(x)) : x;
}

/// Starts to send a block to the member before this one, and to receive the next one's.
pending pass_round_ring(const char* operation, const group& members, const array& leaving, const array& arriving);

/// The mean size of a shard, which is the same on every rank.
inline index_t shard_bytes(const array& x, dtype type) {
  return product(x.shape) / x.ranks->mesh().size(x.placed.split_axes()) * bytes_of(type);
}

array gathered_along(const char* operation, array x, int dim);

/// The shape of a statistic of which each shard along `dim` makes `count` values.
dims per_shard_shape(const array& x, int dim, index_t count);

}  // namespace gshard::detail
