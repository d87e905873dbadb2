#include "gshard/moe/activation.ipp"
#include "gshard/moe/blocks.ipp"
#include "gshard/moe/combine.ipp"
#include "gshard/moe/grouped_matmul.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(built_in_activation)
GSHARD_FOR_FLOATS(combine_rows)

}  // namespace gshard::detail
