#pragma once

#include <algorithm>
#include <vector>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/reshape.hpp"
#include "gshard/sharding/impl/regroup.hpp"

namespace gshard::detail {

/// Some neighbouring dimensions of an array.
struct dim_range {
  const array* x;
  int first;
  int last;

  [[nodiscard]] index_t local_size() const { return product(x->local.shape, first, last); }

  [[nodiscard]] axis_set axes() const {
    axis_set used = 0;
    for (int d = first; d < last; ++d) used |= x->placed[d].set();
    return used & ~x->ranks->unit_axes();
  }

  [[nodiscard]] position_set positions(int rank) const {
    position_set held;
    for (int d = first; d < last; ++d)
      held.nest(x->ranks->mesh().interval_of(rank, x->placed[d], x->shape[d]), x->shape[d]);
    return held;
  }

  /// Whether every rank has the same elements of both.
  [[nodiscard]] bool matches(const dim_range& other) const {
    return product(x->shape, first, last) == product(other.x->shape, other.first, other.last) &&
           axes() == other.axes() && std::ranges::all_of(x->ranks->group_along(axes()).ranks, [&](int rank) {
             return positions(rank) == other.positions(rank);
           });
  }
};

/// Leaves out the longest front, or back, in which nothing moves.
inline void trim_matching(dim_range& from, dim_range& to, bool front) {
  const auto end_of = [front](const dim_range& all, int count) {
    return front ? dim_range{all.x, all.first, all.first + count} : dim_range{all.x, all.last - count, all.last};
  };
  for (int i = from.last - from.first; i >= 0; --i) {
    for (int j = to.last - to.first; j >= 0; --j) {
      if (!end_of(from, i).matches(end_of(to, j))) continue;
      front ? from.first += i : from.last -= i;
      front ? to.first += j : to.last -= j;
      return;
    }
  }
}

/// What this rank's part of `own` shares with each member's part of `other`.
inline std::vector<parcel> shared_stretches(const dim_range& own, const dim_range& other, const group& members) {
  const array& x = *own.x;
  const index_t outer = product(x.local.shape, 0, own.first);
  const index_t inner = product(x.local.shape, own.last);
  const position_set mine = own.positions(x.ranks->rank());
  std::vector<parcel> found;
  for (int member = 0; member < members.size() && x.local.size() > 0; ++member) {
    for (const shared_runs& runs : intersect(mine, other.positions(members.rank(member)))) {
      found.push_back({member,
                       {x.storage.get() + runs.offsets[0] * inner * bytes_of(x.type),
                        x.type,
                        {outer, runs.repeats, runs.count, runs.length * inner},
                        {own.local_size() * inner, runs.strides[0] * inner, runs.steps[0] * inner, 1}}});
    }
  }
  return found;
}

inline array reshaped(const array& x, const layout& placed, const dims& shape) {
  constexpr const char* operation = "reshape";
  array result = outline(operation, x.ranks, x.type, placed, shape);
  if (product(shape) != product(x.shape)) {
    fail(error_kind::shape, "reshape: ", x.shape, " has ", product(x.shape), " elements, but ", shape, " has ",
         product(shape));
  }
  dim_range from{&x, 0, x.shape.size()};
  dim_range to{&result, 0, shape.size()};
  if (product(shape) == 0 || from.matches(to)) {
    result.storage = x.storage;
    result.adopted = x.adopted;
    return result;
  }
  trim_matching(from, to, true);
  trim_matching(from, to, false);
  allocate(operation, result);
  call c = call_for(collective::exchange, operation, from.axes(), x, placed);
  for (const index_t size : shape) c.arguments = (hasher(c.arguments) << size).value();
  const group& members = x.ranks->group_along(c.axes);
  x.ranks->all_to_all(collective::exchange, c, shared_stretches(from, to, members),
                      shared_stretches(to, from, members));
  return result;
}

GSHARD_DETAIL_INLINE variable reshape_variable(const variable& x, const layout& placed, const dims& shape) {
  const operation_span span(x, "reshape");
  return recorded(reshaped(x, placed, shape), {source_of(x)}, [form = form_of(x)](pullback& back) {
    back.give(0, reshaped(back.take(), form.placed.summed(), form.shape));
  });
}

}  // namespace gshard::detail
