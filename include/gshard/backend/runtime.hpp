#pragma once

// The chosen backend's start_backend and available_cores, and on the CPU its workers.

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/kokkos_runtime.hpp"
#elif defined(GSHARD_USE_KOKKOS)
#include "gshard/backend/kokkos_team.hpp"
#else
#include "gshard/backend/tbb_team.hpp"
#endif
