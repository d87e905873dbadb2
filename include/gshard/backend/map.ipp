#pragma once

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu/map.ipp"
#else
#include "gshard/backend/cpu/map.ipp"
#endif
