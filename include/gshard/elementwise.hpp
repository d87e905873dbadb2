#pragma once

// gshard.hpp, and what compiles a function of the user's into a kernel: `elementwise` and `moe::block`. They need
// Eigen's vectorised functions, which other programs are spared.

#include "gshard/gshard.hpp"
#include "gshard/moe/custom_block.hpp"
#include "gshard/ops/elementwise.hpp"
