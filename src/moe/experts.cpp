#include "gshard/moe/activation.ipp"
#include "gshard/moe/blocks.ipp"
#include "gshard/moe/combine.ipp"
#include "gshard/moe/grouped_matmul.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(activate)
GSHARD_FOR_FLOATS(combine_rows)
GSHARD_FOR_FLOATS(column_of_ones)

}  // namespace gshard::detail
