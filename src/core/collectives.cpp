#include "gshard/comm/transport.ipp"
#include "gshard/core/context.ipp"
#include "gshard/core/pending.ipp"
#include "gshard/core/reductions.ipp"
#include "gshard/core/reshard.ipp"
#include "gshard/core/stages.ipp"
#include "gshard/core/unawaited.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_INSTANTIATE(all_reduce_host<double>)
GSHARD_INSTANTIATE(all_reduce_host<std::int64_t>)

}  // namespace gshard::detail
