#pragma once

#include <span>

#include "gshard/ops/local_map.hpp"

namespace gshard::detail {

inline void refuse_local_gradient(pullback& /*back*/) {
  fail(error_kind::invalid_argument,
       "local_map: it has no gradient; give it one with custom_vjp, or pass its inputs through stop_gradient");
}

GSHARD_DETAIL_INLINE void record_without_gradient(variable& output, std::span<const value_id> sources) {
  if (is_floating(output.type)) output = recorded(output, sources, refuse_local_gradient);
}

}  // namespace gshard::detail
