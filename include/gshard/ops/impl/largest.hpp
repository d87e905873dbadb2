#pragma once

#include "gshard/backend/rows.hpp"
#include "gshard/ops/largest.hpp"

namespace gshard::detail {

template <class T>
ranked<array, array> largest_per_shard(const char* operation, const array& x, const index_t* indices, int dim,
                                       index_t k, stored_rows<accumulator_t<T>> tie_breaks = {},
                                       extreme wanted = extreme::largest);

}  // namespace gshard::detail
