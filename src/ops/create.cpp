#include "gshard/ops/create.ipp"
#include "gshard/ops/from_host.ipp"
#include "gshard/ops/impl/share_text.ipp"
#include "gshard/ops/one_hot.ipp"
#include "gshard/ops/random.ipp"
#include "gshard/ops/read.ipp"
#include "gshard/ops/replica_check.ipp"
#include "gshard/ops/uneven.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_ACCUMULATORS(fill_array)
GSHARD_FOR_ELEMENTS(fill_positions)
GSHARD_FOR_ELEMENTS(mark_classes)
GSHARD_FOR_FLOATS(fill_uniform)
GSHARD_FOR_FLOATS(fill_normal)

}  // namespace gshard::detail
