#pragma once

// Finds out whether the ranks that should hold copies of one shard do, without moving the shards.

#include "gshard/core/array.hpp"

namespace gshard::detail {

/// A collective, unless nothing is replicated. The first replica's checksum is set against each of the others'.
void check_replicas(const char* operation, const array& x);

}  // namespace gshard::detail
