#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/impl/weight_prefetch.hpp"
#include "gshard/core/packed.hpp"
#include "gshard/core/reductions.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/sharding/reshard_planner.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE call call_for(collective kind, const char* operation, axis_set axes, const array& x,
                                   const layout& to) {
  return {name_of(kind), operation, axes, x.type, x.shape, (hasher() << x.placed << to).value()};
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

// These three replace x by the array that they start to fill.

inline pending start_all_reduce(const char* operation, array& x, axis_set axes, reduce_op op, bool is_overlapped) {
  call c = call_for(collective::all_reduce, operation, axes, x, x.placed);
  c.arguments += static_cast<std::uint64_t>(op);
  c.overlaps = is_overlapped;
  if (x.can_donate()) return all_reduce_views(*x.ranks, c, x.data(), x.data(), op);
  const array source = std::exchange(x, uninitialized_like(operation, x, x.type));
  pending work = all_reduce_views(*x.ranks, c, source.data(), x.data(), op);
  work.keep(source.storage);
  return work;
}

inline pending start_move(const char* operation, array& x, const step& move, axis_set axes, bool is_overlapped) {
  call c = call_for(move.kind, operation, axes, x, move.to);
  c.overlaps = is_overlapped;
  if (is_overlapped && move.kind != collective::all_gather) x = in_own_memory(operation, std::move(x));
  const group& members = x.ranks->group_along(axes);
  const array source = std::exchange(x, uninitialized_like(operation, x, x.type, move.to, x.shape));
  pending work;
  if (move.kind == collective::reduce_scatter) {
    work = reduce_scatter_views(*x.ranks, c, overlaps(source, members, x), x.data());
  } else if (move.kind == collective::all_gather) {
    work = x.ranks->all_gather(c, source.data(), overlaps(x, members, source));
  } else {
    work = x.ranks->all_to_all(move.kind, c, overlaps(source, members, x), overlaps(x, members, source));
  }
  work.keep(source.storage);
  return work;
}

inline pending start_step(const char* operation, array& x, const step& move, bool is_overlapped) {
  const axis_set unit = x.ranks->unit_axes();
  // Axes of size 1 can make an exchange smaller than its plan, or needless.
  const axis_set axes = move.kind == collective::exchange
                            ? axes_to_cross(move.from.without(unit), move.to.without(unit))
                            : move.axes & ~unit;
  if (move.local || axes == 0) {
    x = relaid_locally(operation, std::move(x), move.to);
    return {};
  }
  if (move.reduces()) {
    const dtype wide = accumulator_of(x.type);
    x = converted(operation, std::move(x), wide);
  }
  if (move.kind != collective::all_reduce) return start_move(operation, x, move, axes, is_overlapped);
  pending work = start_all_reduce(operation, x, axes, reduce_op::sum, is_overlapped);
  x.placed = move.to;
  return work;
}

GSHARD_DETAIL_INLINE array all_reduced(const char* operation, array x, axis_set axes, reduce_op op) {
  if (x.ranks->spans_ranks(axes)) start_all_reduce(operation, x, axes, op, false);
  return x;
}

inline std::size_t end_of_reductions(std::span<const step> steps) {
  std::size_t end = steps.size();
  while (end > 0 && !steps[end - 1].reduces()) --end;
  return end;
}

GSHARD_DETAIL_INLINE array run_steps(const char* operation, array x, std::span<const step> steps, dtype type) {
  if (x.packed) return steps.empty() ? x : reshard_packed(operation, std::move(x), steps.back().to);
  if (x.ranks->prefetch != nullptr && type == x.type) {
    if (std::optional<array> gathered = x.ranks->prefetch->take(operation, x, steps)) return *std::move(gathered);
  }
  const std::size_t summed = end_of_reductions(steps);
  for (const step& move : steps.first(summed)) start_step(operation, x, move, false);
  x = converted(operation, std::move(x), type);
  for (const step& move : steps.subspan(summed)) start_step(operation, x, move, false);
  return x;
}

GSHARD_DETAIL_INLINE arriving start_steps(const char* operation, array x, std::span<const step> steps, dtype type) {
  arriving result(std::move(x));
  for (std::size_t i = 0; i < steps.size(); ++i) {
    result.work.then([=, value = result.value, move = steps[i], is_summed = i == end_of_reductions(steps)] {
      if (is_summed) *value = converted(operation, std::move(*value), type);
      return start_step(operation, *value, move, true);
    });
  }
  return result;
}

GSHARD_DETAIL_INLINE array reshard(const char* operation, array x, const layout& to) {
  if (x.placed == to) return x;
  if (x.packed) return reshard_packed(operation, std::move(x), to);
  std::vector<step> steps;
  plan_reshard(x.placed, to, the_result, steps);
  const dtype type = x.type;
  return run_steps(operation, std::move(x), steps, type);
}

GSHARD_DETAIL_INLINE pending pass_round_ring(const char* operation, const group& members, const array& leaving,
                                             const array& arriving) {
  call c = call_for(collective::collective_permute, operation, members.axes, leaving, leaving.placed);
  c.overlaps = true;
  const array source = in_own_memory(operation, leaving);
  const parcel sent{(members.self + members.size() - 1) % members.size(), source.data()};
  const parcel received{(members.self + 1) % members.size(), arriving.data()};
  const auto unless_empty = [](const parcel& p) { return parcels(&p, p.data.size() > 0 ? 1 : 0); };
  pending work =
      leaving.ranks->all_to_all(collective::collective_permute, c, unless_empty(sent), unless_empty(received));
  work.keep(source.storage);
  return work;
}

GSHARD_DETAIL_INLINE array gathered_along(const char* operation, array x, int dim) {
  const layout to = x.placed.with_whole_dim(dim);
  return reshard(operation, std::move(x), to);
}

GSHARD_DETAIL_INLINE dims per_shard_shape(const array& x, int dim, index_t count) {
  return with_size(x.shape, dim, count * x.ranks->mesh().size(x.placed[dim].set()));
}

}  // namespace gshard::detail
