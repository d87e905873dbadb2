#include "gshard/nn/beams.ipp"
#include "gshard/nn/cross_entropy.ipp"
#include "gshard/nn/decoding.ipp"
#include "gshard/nn/generate.ipp"
#include "gshard/nn/sample.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(token_loss_variable)
GSHARD_FOR_FLOAT_ACCUMULATORS(candidate_logits)

}  // namespace gshard::detail
