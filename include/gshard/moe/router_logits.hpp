#pragma once

#include "gshard/core/tape.hpp"

namespace gshard::detail {

/// x [G, S, M] times a replicated w [M, E]. Unlike an einsum it gives its accumulators, so bfloat16 tokens get float
/// logits without being copied.
variable router_logits(const variable& x, const variable& w);

}  // namespace gshard::detail
