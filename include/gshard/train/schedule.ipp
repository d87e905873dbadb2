#pragma once

#include <algorithm>
#include <cstdint>

#include "gshard/base/config.hpp"
#include "gshard/train/schedule.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void check_length(const char* name, std::int64_t warmup, std::int64_t steps) {
  if (steps >= std::max<std::int64_t>(warmup, 1)) return;
  fail(error_kind::invalid_argument, name, ": steps is ", steps, ", but must be positive and include the warm-up of ",
       warmup);
}

}  // namespace gshard::detail
