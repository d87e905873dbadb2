#pragma once

// batched_gemm, grouped_gemm and gemm_name, from the backend's libraries.

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_GPU
#include "gshard/backend/gpu_gemm.hpp"
#else
#include "gshard/backend/host_gemm.hpp"
#endif
