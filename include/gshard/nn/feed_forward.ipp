#pragma once

#include "gshard/nn/feed_forward.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void check_linear(const dims& x, const dims& w) {
  if (x[x.size() - 1] != w[0])
    fail(error_kind::shape, "nn::linear: x is ", x, " and w is ", w, ", but they must be [..., K] and [K, N]");
}

}  // namespace gshard::detail
