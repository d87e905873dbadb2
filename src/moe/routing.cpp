#include "gshard/moe/assign_slots.ipp"
#include "gshard/moe/capacity.ipp"
#include "gshard/moe/choose.ipp"
#include "gshard/moe/dense_routing.ipp"
#include "gshard/moe/router_inputs.ipp"
#include "gshard/moe/router_logits.ipp"
#include "gshard/moe/slots.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOAT_ACCUMULATORS(make_choices)
GSHARD_FOR_FLOAT_ACCUMULATORS(fill_slots)
GSHARD_FOR_FLOAT_ACCUMULATORS(zero_padded_rows)

#define GSHARD_DENSE(F, id, T, ...) GSHARD_INSTANTIATE(dense_routing<T, F>) GSHARD_INSTANTIATE(dense_weights<T, F>)
GSHARD_EACH_ELEMENT(GSHARD_DENSE, float)
GSHARD_EACH_ELEMENT(GSHARD_DENSE, double)

}  // namespace gshard::detail
