#pragma once

// Marks what a kernel may call, so that one source compiles for the host and for a device.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define GSHARD_FUNCTION __host__ __device__
#define GSHARD_LAMBDA [=] __host__ __device__
#else
#define GSHARD_FUNCTION
#define GSHARD_LAMBDA [=]
#endif

// Names a function template specialisation that gshard::compiled holds. Entry points with no element type are
// templates over an unused parameter, so that they can be named here too.
#ifdef GSHARD_BUILDING_COMPILED
#define GSHARD_DETAIL_COMPILED(...) template decltype(__VA_ARGS__) __VA_ARGS__;
#elif defined(GSHARD_USE_COMPILED)
#define GSHARD_DETAIL_COMPILED(...) extern template decltype(__VA_ARGS__) __VA_ARGS__;
#else
#define GSHARD_DETAIL_COMPILED(...)
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a template's name
#define GSHARD_DETAIL_COMPILED_FLOATS(name) \
  GSHARD_DETAIL_COMPILED(name<float>) GSHARD_DETAIL_COMPILED(name<double>) GSHARD_DETAIL_COMPILED(name<bfloat16>)
#define GSHARD_DETAIL_COMPILED_NUMBERS(name) \
  GSHARD_DETAIL_COMPILED_FLOATS(name)        \
  GSHARD_DETAIL_COMPILED(name<std::int32_t>) GSHARD_DETAIL_COMPILED(name<std::int64_t>)
// NOLINTEND(bugprone-macro-parentheses)
