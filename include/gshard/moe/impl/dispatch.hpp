#pragma once

#include <memory>

#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

/// Copies tokens [G, S, M] into rows, and sends those to their experts.
template <class T>
array to_experts(const char* operation, const array& x, const std::shared_ptr<const dispatch_plan>& plan,
                 bool weighted);

}  // namespace gshard::detail
