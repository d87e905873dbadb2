#pragma once

#include <utility>

#include "gshard/backend/copy.hpp"
#include "gshard/ops/pad.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable pad_variable(const variable& x, int dim, index_t before, index_t after,
                                           const array& value) {
  static constexpr const char* operation = "pad";
  const operation_span span(x, operation);
  check_margins(operation, before, after);
  const index_t length = x.shape[dim];
  array result = uninitialized_like(operation, x, x.type, x.placed, with_size(x.shape, dim, before + length + after));
  for (const interval margin : {interval{0, before}, interval{before + length, after}}) {
    box part = result.local;
    part.set(dim, overlap(part[dim], margin));
    value.ranks ? copy_converting(x.space(), result.data(part), value.data().stretched(part.shape))
                : clear(x.space(), result.data(part));
  }
  copy_shifted(operation, result, x, dim, before);
  return recorded(std::move(result), {source_of(x)},
                  [=](pullback& back) { back.give(0, sliced(operation, back.take(), dim, {before, length})); });
}

}  // namespace gshard::detail
