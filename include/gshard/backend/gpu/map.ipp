#pragma once

#include <span>

#include "gshard/backend/map.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void run_map(executor& space, map_routine routine, const void* op,
                                  std::span<const view> operands) {
  routine(space, op, operands, bytes_touched(space, operands));
}

GSHARD_DETAIL_INLINE map_routine identity_routine(dtype type) {
  map_routine routine = nullptr;
  with_accumulator(type, [&]<class A>(A /*type*/) { routine = routine_of<identity_op, A, A>; });
  return routine;
}

}  // namespace gshard::detail
