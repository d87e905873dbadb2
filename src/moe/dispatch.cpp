#include "gshard/moe/dispatch.ipp"
#include "gshard/moe/dispatch_plan.ipp"
#include "gshard/moe/dropout.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(dispatch_rows)
GSHARD_FOR_FLOATS(to_experts)
GSHARD_FOR_FLOATS(to_tokens)

}  // namespace gshard::detail
