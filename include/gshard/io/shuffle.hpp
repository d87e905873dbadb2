#pragma once

#include <cstdint>

#include "gshard/ops/random.hpp"

namespace gshard::random {

/// The example at `position` in an endless stream that goes through all `count` in each pass, in a new order each time.
/// It needs no memory: each order is a Feistel network over the next power of 4, repeated until it lands in range.
[[nodiscard]] std::int64_t shuffled(key seed, std::int64_t count, std::int64_t position);

}  // namespace gshard::random
