#pragma once

#include <functional>

#include <gshard/core/context.hpp>

namespace test {

/// Calls `body` with a rank for each instruction set that this processor runs, and for stand-ins with the tile shapes
/// and the arithmetic of the widest sets, which it may lack. A GPU has one rank.
void with_each_kernel_set(int workers, const std::function<void(gshard::detail::executor&)>& body);

}  // namespace test
