#pragma once

// Which rows a dispatch sends to whom. Combining sends them back the same way.

#include <cstdint>
#include <span>

#include "gshard/sharding/plan.hpp"

namespace gshard::detail {

struct dispatch_plan;

std::int64_t first_expert_of(const dispatch_plan& plan);

std::span<const std::int64_t> offsets_of(const dispatch_plan& plan);

}  // namespace gshard::detail
