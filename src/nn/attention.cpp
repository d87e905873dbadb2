#include "gshard/nn/attention.ipp"
#include "gshard/nn/stray_rows.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(run_attention)
GSHARD_FOR_FLOATS(without_stray_padding)

}  // namespace gshard::detail
