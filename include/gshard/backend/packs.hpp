#pragma once

// Kernels work on packs of a fixed length, which compilers turn into vector code at -O2. A short tail is padded to a
// whole pack, so an element's value never depends on where in a shard it lies.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gshard/backend/platform.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/element.hpp"
#include "gshard/base/shape.hpp"

// GCC leaves a loop of two vectors rolled up, and its packs in memory. A count of 16 would unroll it before it is
// vectorised.
#if defined(__GNUC__) && !defined(__clang__) && !defined(GSHARD_DETAIL_GPU)
#define GSHARD_DETAIL_UNROLL_LANES _Pragma("GCC unroll 4")
#else
#define GSHARD_DETAIL_UNROLL_LANES
#endif

namespace gshard::detail {

/// On a GPU the threads are the lanes.
inline constexpr std::size_t lanes = on_gpu ? 1 : 16;
inline constexpr auto pack_length = static_cast<index_t>(lanes);

// It follows each file's flags. No type's layout may depend on it, since a header-only program's files may differ.
#ifdef __AVX512F__
constexpr std::size_t vector_bytes = 64;
#elif defined(__AVX__)
constexpr std::size_t vector_bytes = 32;
#else
constexpr std::size_t vector_bytes = 16;
#endif

#ifdef GSHARD_DETAIL_GPU
template <class T>
using pack = std::array<T, lanes>;

template <class To, class From>
GSHARD_FUNCTION void copy_lanes(To* to, const From* from) {
  *to = convert<To>(*from);
}
#else
/// In whole vector registers. GCC would copy an array in smaller pieces, and a processor stalls on reading a vector
/// that was just written in pieces, which makes a kernel several times slower.
template <class T>
[[gnu::always_inline]] inline void copy_lanes(T* to, const T* from) {
  constexpr std::size_t bytes = std::min(vector_bytes, lanes * sizeof(T));
  using word = std::conditional_t<std::floating_point<T>, T, unsigned char>;
  using vector [[gnu::vector_size(bytes)]] = word;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < lanes; i += bytes / sizeof(T)) {
    vector part;
    std::memcpy(&part, from + i, bytes);
    std::memcpy(to + i, &part, bytes);
  }
}

using float_bits [[gnu::vector_size(vector_bytes)]] = std::uint32_t;
using bfloat16_bits [[gnu::vector_size(vector_bytes / 2)]] = std::uint16_t;

/// `widened` in whole vectors, which compilers would take in halves.
[[gnu::always_inline]] inline void copy_lanes(float* to, const bfloat16* from) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < lanes; i += vector_bytes / sizeof(float)) {
    bfloat16_bits narrow;
    std::memcpy(&narrow, from + i, sizeof(narrow));
    const float_bits wide = __builtin_convertvector(narrow, float_bits) << 16U;
    std::memcpy(to + i, &wide, sizeof(wide));
  }
}

/// The same for rounding.
[[gnu::always_inline]] inline void copy_lanes(bfloat16* to, const float* from) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < lanes; i += vector_bytes / sizeof(float)) {
    float_bits wide;
    std::memcpy(&wide, from + i, sizeof(wide));
    const bfloat16_bits narrow = __builtin_convertvector(rounded_to_bfloat16(wide), bfloat16_bits);
    std::memcpy(static_cast<void*>(to + i), &narrow, sizeof(narrow));
  }
}

// float16 takes some twenty instructions, which every kernel would else have many copies of.
[[gnu::noinline]] inline void copy_lanes(float* __restrict to, const float16* __restrict from) {
  std::array<std::uint16_t, lanes> bits;
  std::memcpy(bits.data(), from, sizeof(bits));
  for (std::size_t i = 0; i < lanes; ++i) to[i] = std::bit_cast<float>(tag::float16_format::widen(bits[i]));
}

[[gnu::noinline]] inline void copy_lanes(float16* __restrict to, const float* __restrict from) {
  std::array<std::uint16_t, lanes> bits;
  for (std::size_t i = 0; i < lanes; ++i)
    bits[i] = static_cast<std::uint16_t>(tag::float16_format::narrow(std::bit_cast<std::uint32_t>(from[i])));
  std::memcpy(static_cast<void*>(to), bits.data(), sizeof(bits));
}

template <class To, class From>
[[gnu::always_inline]] inline void copy_lanes(To* to, const From* from) {
  for (std::size_t i = 0; i < lanes; ++i) to[i] = convert<To>(from[i]);
}

// NOLINTBEGIN(cppcoreguidelines-pro-type-member-init): like an array, it is set only by `{}`
template <class T>
struct pack : std::array<T, lanes> {
  pack() = default;
  pack(const pack& other) { copy_lanes(this->data(), other.data()); }
  pack& operator=(const pack& other) {
    copy_lanes(this->data(), other.data());
    return *this;
  }
  ~pack() = default;
};
// NOLINTEND(cppcoreguidelines-pro-type-member-init)
#endif

GSHARD_FUNCTION inline index_t pack_count(index_t remaining) {
  return remaining < pack_length ? remaining : pack_length;
}

template <class T>
GSHARD_FUNCTION inline pack<T> uniform_pack(T value) {
  pack<T> values;
  GSHARD_DETAIL_UNROLL_LANES
  for (T& lane : values) lane = value;
  return values;
}

template <class T>
[[gnu::noinline]] GSHARD_FUNCTION void load_some(accumulator_t<T>* to, const T* from, index_t count, index_t stride) {
  pack<accumulator_t<T>> values = uniform_pack(widened(*from));
  for (index_t i = 1; i < count; ++i) values[static_cast<std::size_t>(i)] = widened(from[i * stride]);
  copy_lanes(to, values.data());
}

/// Reads a whole pack.
template <class T>
GSHARD_FUNCTION inline pack<accumulator_t<T>> load_pack(const T* from) {
  pack<accumulator_t<T>> values;
  copy_lanes(values.data(), from);
  return values;
}

/// Reads `count` elements, at least one, and repeats the first in the other lanes.
template <class T>
GSHARD_FUNCTION inline pack<accumulator_t<T>> load(const T* from, index_t count, index_t stride = 1) {
  pack<accumulator_t<T>> values;
  if (on_gpu || stride == 0) {
    values = uniform_pack(widened(*from));
  } else if (stride != 1 || count != pack_length) {
    pack<accumulator_t<T>> some;  // only this one's address is taken, so `values` can stay in registers
    load_some(some.data(), from, count, stride);
    values = some;
  } else {
    copy_lanes(values.data(), from);
  }
  return values;
}

template <class T, class A>
[[gnu::noinline]] GSHARD_FUNCTION void store_some(const A* values, T* to, index_t count, index_t stride) {
  for (index_t i = 0; i < count; ++i) to[i * stride] = convert<T>(values[i]);
}

template <class T, class A>
GSHARD_FUNCTION inline void store(const pack<A>& values, T* to, index_t count, index_t stride = 1) {
  if (!on_gpu && (stride != 1 || count != pack_length)) {
    const pack<A> some = values;  // NOLINT(performance-unnecessary-copy-initialization): as in `load`
    store_some(some.data(), to, count, stride);
  } else {
    copy_lanes(to, values.data());
  }
}

/// Of an element-wise pass, with its output.
inline constexpr std::size_t most_map_operands = 6;

/// A functor whose type was erased. An empty one needs no address.
template <class Op>
Op functor_at([[maybe_unused]] const void* address) {
  if constexpr (std::is_empty_v<Op> && std::is_default_constructible_v<Op>) {
    return {};
  } else {
    return *static_cast<const Op*>(address);
  }
}

/// The base of operations that take whole packs; the others take one value at a time.
struct pack_op {};

template <class Op, class... A>
GSHARD_FUNCTION inline auto apply_to_packs(const Op& op, const pack<A>&... in) {
  if constexpr (std::derived_from<Op, pack_op>) {
    return op(in...);
  } else {
    pack<decltype(op(in[0]...))> out;
    GSHARD_DETAIL_UNROLL_LANES
    for (std::size_t i = 0; i < lanes; ++i) out[i] = op(in[i]...);
    return out;
  }
}

template <class To, class From>
GSHARD_FUNCTION inline pack<To> pack_of(const pack<From>& values) {
  return apply_to_packs([](From value) { return static_cast<To>(value); }, values);
}

/// By halves, each of which is one vector instruction.
template <class Op, class A, std::size_t N>
GSHARD_FUNCTION inline A fold_lanes(const Op& op, const std::array<A, N>& values) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    std::array<A, N / 2> half;
    for (std::size_t i = 0; i < N / 2; ++i) half[i] = op(values[i], values[i + N / 2]);
    return fold_lanes(op, half);
  }
}

}  // namespace gshard::detail
