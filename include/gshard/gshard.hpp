#pragma once

#include "gshard/core/launch.hpp"
#include "gshard/moe/assign_slots.hpp"
#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/grouped_matmul.hpp"
#include "gshard/moe/top2.hpp"
#include "gshard/ops/create.hpp"
#include "gshard/ops/cumsum.hpp"
#include "gshard/ops/einsum.hpp"
#include "gshard/ops/from_host.hpp"
#include "gshard/ops/largest.hpp"
#include "gshard/ops/local_map.hpp"
#include "gshard/ops/math.hpp"
#include "gshard/ops/one_hot.hpp"
#include "gshard/ops/operators.hpp"
#include "gshard/ops/permute.hpp"
#include "gshard/ops/random.hpp"
#include "gshard/ops/read.hpp"
#include "gshard/ops/shard.hpp"
#include "gshard/ops/softmax.hpp"
#include "gshard/ops/sum.hpp"

// The definitions that are slowest to parse, which gshard::compiled spares its users.
#ifndef GSHARD_USE_COMPILED
#include "gshard/backend/runtime.hpp"
#include "gshard/core/launchers.hpp"
#include "gshard/ops/philox.hpp"
#include "gshard/ops/run_einsum.hpp"
#endif
