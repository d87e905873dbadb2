#pragma once

// Marks what a kernel may call, so that one source compiles for the host and for a device.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define GSHARD_FUNCTION __host__ __device__
#define GSHARD_LAMBDA [=] __host__ __device__
#else
#define GSHARD_FUNCTION
#define GSHARD_LAMBDA [=]
#endif

// Starts a definition in an .ipp file. gshard::compiled holds it once. A header-only program has a copy in each file,
// which is kept out of line, so that it is compiled once there and runs as it does in the library.
// clang-tidy sees the second form, in which it finds any definition that lacks the macro.
#if defined(GSHARD_USE_COMPILED) && !defined(__clang_analyzer__)
#define GSHARD_DETAIL_INLINE
#else
#define GSHARD_DETAIL_INLINE [[gnu::noinline]] inline
#endif
