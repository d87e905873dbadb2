#pragma once

// The vector types that GCC and Clang have on every processor.

#include <cstddef>
#include <cstring>

// For loops over a tile, which can be in registers only if they are unrolled.
#define GSHARD_DETAIL_UNROLLED _Pragma("GCC unroll 16")

namespace gshard::detail {

/// For `__builtin_prefetch`.
inline constexpr int into_second_cache = 2;

template <class T, std::size_t Bytes>
struct simd_type {
  typedef T type __attribute__((vector_size(Bytes)));  // NOLINT(modernize-use-using): GCC drops it from an alias
};

template <class T, std::size_t Bytes>
using simd = typename simd_type<T, Bytes>::type;

template <class Vector>
[[gnu::always_inline]] inline void load_vector(Vector& to, const std::byte* from) {
  std::memcpy(&to, from, sizeof(to));
}

template <class T>
[[gnu::always_inline]] inline T scalar_at(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

}  // namespace gshard::detail
