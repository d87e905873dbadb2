#pragma once

#include <cstdint>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/reverse.hpp"

namespace gshard::detail {

inline array reversed(const array& x, int dim) {
  constexpr const char* operation = "reverse";
  array result = uninitialized_like(operation, x, x.type);
  const axis_set axes = x.placed[dim].set();
  if (!x.ranks->spans_ranks(axes)) {
    copy(x.space(), result.data(), x.data().reversed(dim));
    return result;
  }
  const auto mirrored_box = [&](int rank) {
    box part = x.box_of(rank);
    part.offset[dim] = x.shape[dim] - part.offset[dim] - part.shape[dim];
    return part;
  };
  const group& members = x.ranks->group_along(axes);
  std::vector<parcel> sent = overlaps(x, members, mirrored_box);
  for (parcel& p : sent) p.data = p.data.reversed(dim);
  call c = call_for(collective::exchange, operation, axes, x, x.placed);
  c.arguments += static_cast<std::uint64_t>(dim);
  x.ranks->all_to_all(collective::exchange, c, sent, overlaps(result, members, mirrored_box));
  return result;
}

GSHARD_DETAIL_INLINE variable reverse_variable(const variable& x, int dim) {
  const operation_span span(x, "reverse");
  return recorded(reversed(x, dim), {source_of(x)},
                  [dim](pullback& back) { back.give(0, reversed(back.take(), dim)); });
}

}  // namespace gshard::detail
