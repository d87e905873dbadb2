#pragma once

// GCC 12 warns about its own AVX-512 intrinsics wherever Eigen inlines them.
#pragma GCC diagnostic push
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
// nvcc warns about each of Eigen 3.4's defaulted members.
#ifdef __NVCC__
#pragma nv_diag_suppress 20012
#endif
#include <Eigen/Core>
#ifdef __NVCC__
#pragma nv_diag_default 20012
#endif
#pragma GCC diagnostic pop
