#pragma once

#include <utility>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/read.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array on_every_rank(const char* operation, array x) {
  const operation_span span(x, operation);
  x.ranks->check();
  const layout everywhere = layout::replicated(x.shape.size());
  return reshard(operation, std::move(x), everywhere);
}

}  // namespace gshard::detail
