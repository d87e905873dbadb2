#pragma once

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu/engine.hpp"
#else
#include "gshard/backend/cpu/engine.hpp"
#endif
