#include "gshard/ops/impl/index_check.ipp"
#include "gshard/ops/sort.ipp"
#include "gshard/ops/take.ipp"
#include "gshard/ops/take_along.ipp"
#include "gshard/ops/update_slice.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_NUMBERS(scatter_variable)

}  // namespace gshard::detail
