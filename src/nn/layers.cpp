#include "gshard/nn/dropout.ipp"
#include "gshard/nn/feed_forward.ipp"
#include "gshard/nn/norm.ipp"
#include "gshard/nn/relative_bias.ipp"
#include "gshard/nn/rotary.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(norm_variable)
GSHARD_FOR_FLOAT_ACCUMULATORS(drop_variable)
GSHARD_FOR_FLOAT_ACCUMULATORS(rotary_variable)

}  // namespace gshard::detail
