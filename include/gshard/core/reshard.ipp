#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/packed.hpp"
#include "gshard/core/reductions.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/sharding/reshard_planner.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE call call_for(collective kind, const char* operation, axis_set axes, const array& x,
                                   const layout& to) {
  call c{name_of(kind), operation, axes, x.type, x.shape, (hasher() << x.placed << to).value()};
  if (x.ragged) {  // each group of ranks has its own number of rows
    c.shape.erase(0);
    c.arguments += static_cast<std::uint64_t>(x.ragged.serial);
  }
  return c;
}

GSHARD_DETAIL_INLINE std::vector<parcel> overlaps(const array& x, const group& members, box_of_rank theirs) {
  std::vector<parcel> found;
  for (int member = 0; member < members.size(); ++member) {
    const box part = overlap(x.local, theirs(members.rank(member)));
    if (part.size() > 0) found.push_back({member, x.data(part)});
  }
  return found;
}

GSHARD_DETAIL_INLINE std::vector<parcel> overlaps(const array& x, const group& members, const array& other) {
  return overlaps(x, members, [&](int rank) { return other.box_of(rank); });
}

/// Slices, and keeps a value that becomes partial on the first rank alone. Data that stays as it is is not copied.
inline array relaid_locally(const char* operation, array x, const layout& to) {
  array result = outline(operation, x.ranks, x.type, to, x.shape);
  result.ragged = x.ragged;
  if (!x.ranks->mesh().is_first_along(x.ranks->rank(), to.partial & ~x.placed.partial & ~x.placed.split_axes())) {
    return zeros_like(operation, result);
  }
  if (result.local == x.local) {
    x.placed = to;
    return x;
  }
  allocate(operation, result);
  copy(x.space(), result.data(), x.data(result.local));
  return result;
}

GSHARD_DETAIL_INLINE array all_reduced(const char* operation, array x, axis_set axes, reduce_op op) {
  if (!x.ranks->spans_ranks(axes)) return x;
  const view in = x.data();
  call c = call_for(collective::all_reduce, operation, axes, x, x.placed);
  c.arguments += static_cast<std::uint64_t>(op);
  array result = x.can_donate() ? x : uninitialized_like(operation, x, x.type);
  all_reduce_views(*x.ranks, c, in, result.data(), op);
  return result;
}

inline array moved_between_ranks(const char* operation, const array& x, collective kind, axis_set axes,
                                 const layout& to) {
  const call c = call_for(kind, operation, axes, x, to);
  const group& members = x.ranks->group_along(axes);
  array result = uninitialized_like(operation, x, x.type, to, x.shape);
  if (kind == collective::reduce_scatter) {
    reduce_scatter_views(*x.ranks, c, overlaps(x, members, result), result.data());
  } else if (kind == collective::all_gather) {
    x.ranks->all_gather(c, x.data(), overlaps(result, members, x));
  } else {
    x.ranks->all_to_all(kind, c, overlaps(x, members, result), overlaps(result, members, x));
  }
  return result;
}

inline array run_step(const char* operation, array x, const step& move) {
  const axis_set unit = x.ranks->unit_axes();
  // Axes of size 1 can make an exchange smaller than its plan, or needless.
  const axis_set axes = move.kind == collective::exchange
                            ? axes_to_cross(move.from.without(unit), move.to.without(unit))
                            : move.axes & ~unit;
  if (move.local || axes == 0) return relaid_locally(operation, std::move(x), move.to);
  if (move.reduces()) {
    const dtype wide = accumulator_of(x.type);
    x = converted(operation, std::move(x), wide);
  }
  if (move.kind != collective::all_reduce) return moved_between_ranks(operation, x, move.kind, axes, move.to);
  x = all_reduced(operation, std::move(x), axes, reduce_op::sum);
  x.placed = move.to;
  return x;
}

GSHARD_DETAIL_INLINE array run_steps(const char* operation, array x, std::span<const step> steps, dtype type) {
  if (x.packed) return steps.empty() ? x : reshard_packed(operation, std::move(x), steps.back().to);
  std::size_t reductions_end = steps.size();
  while (reductions_end > 0 && !steps[reductions_end - 1].reduces()) --reductions_end;
  for (const step& move : steps.first(reductions_end)) x = run_step(operation, std::move(x), move);
  x = converted(operation, std::move(x), type);
  for (const step& move : steps.subspan(reductions_end)) x = run_step(operation, std::move(x), move);
  return x;
}

GSHARD_DETAIL_INLINE array reshard(const char* operation, array x, const layout& to) {
  if (x.placed == to) return x;
  if (x.packed) return reshard_packed(operation, std::move(x), to);
  std::vector<step> steps;
  plan_reshard(x.placed, to, the_result, steps);
  const dtype type = x.type;
  return run_steps(operation, std::move(x), steps, type);
}

GSHARD_DETAIL_INLINE array gathered_along(const char* operation, array x, int dim) {
  const layout to = x.placed.with_whole_dim(dim);
  return reshard(operation, std::move(x), to);
}

GSHARD_DETAIL_INLINE dims per_shard_shape(const array& x, int dim, index_t count) {
  return with_size(x.shape, dim, count * x.ranks->mesh().size(x.placed[dim].set()));
}

}  // namespace gshard::detail
