#pragma once

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu_engine.hpp"
#else
#include "gshard/backend/host_engine.hpp"
#endif
