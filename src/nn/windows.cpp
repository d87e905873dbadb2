#include "gshard/nn/convolution.ipp"
#include "gshard/nn/pooling.ipp"
#include "gshard/nn/window.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_FLOATS(pool_variable)

}  // namespace gshard::detail
