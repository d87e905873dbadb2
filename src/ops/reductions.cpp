#include "gshard/ops/cumsum.ipp"
#include "gshard/ops/impl/row_statistic.ipp"
#include "gshard/ops/largest.ipp"
#include "gshard/ops/softmax.ipp"
#include "gshard/ops/sum.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_NUMBERS(cumsum_variable)
GSHARD_FOR_NUMBERS(largest_variable)
GSHARD_FOR_FLOAT_ACCUMULATORS(largest_per_shard)
GSHARD_FOR_FLOAT_ACCUMULATORS(normalize_exponentials)
GSHARD_FOR_FLOATS(normalize_variable)
GSHARD_FOR_FLOAT_ACCUMULATORS(variance_variable)

}  // namespace gshard::detail
