#pragma once

// Kernels work on packs of a fixed length, which compilers turn into vector code at -O2. A short tail is padded to a
// whole pack, so an element's value never depends on where in a shard it lies.

#include <array>
#include <cstddef>

#include "gshard/backend/platform.hpp"
#include "gshard/base/config.hpp"
#include "gshard/base/element.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// On a GPU the threads are the lanes.
inline constexpr std::size_t lanes = on_gpu ? 1 : 16;
inline constexpr auto pack_length = static_cast<index_t>(lanes);

template <class T>
using pack = std::array<T, lanes>;

GSHARD_FUNCTION inline index_t pack_count(index_t remaining) {
  return remaining < pack_length ? remaining : pack_length;
}

template <class T>
GSHARD_FUNCTION inline pack<T> uniform_pack(T value) {
  pack<T> values;
  for (T& lane : values) lane = value;
  return values;
}

/// Reads `count` elements, at least one, and repeats the first in the other lanes.
template <class T>
GSHARD_FUNCTION inline pack<accumulator_t<T>> load(const T* from, index_t count, index_t stride = 1) {
  pack<accumulator_t<T>> values;
  if (stride == 1 && count == pack_length) {
    for (std::size_t i = 0; i < lanes; ++i) values[i] = widened(from[i]);
    return values;
  }
  values = uniform_pack(widened(*from));
  if (stride == 0) return values;
  for (index_t i = 1; i < count; ++i) values[static_cast<std::size_t>(i)] = widened(from[i * stride]);
  return values;
}

template <class T, class A>
GSHARD_FUNCTION inline void store(const pack<A>& values, T* to, index_t count, index_t stride = 1) {
  if (stride == 1 && count == pack_length) {
    for (std::size_t i = 0; i < lanes; ++i) to[i] = convert<T>(values[i]);
  } else {
    for (index_t i = 0; i < count; ++i) to[i * stride] = convert<T>(values[static_cast<std::size_t>(i)]);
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
    for (std::size_t i = 0; i < lanes; ++i) out[i] = op(in[i]...);
    return out;
  }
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
