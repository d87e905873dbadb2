#pragma once

// A strip is the most neighbouring elements that one instruction moves: a pack on the CPU, and on a GPU what one thread
// needs to reach the memory's bandwidth. It costs a GPU's compiler more, so only the kernels that move most use it.

#include <array>
#include <cstddef>
#include <cstdint>

#include "gshard/backend/loops.hpp"
#include "gshard/backend/packs.hpp"

namespace gshard::detail {

inline constexpr index_t strip_length = on_gpu ? 8 : pack_length;

inline constexpr auto packs_in_strip = static_cast<std::size_t>(strip_length / pack_length);

/// Runs of whole strips.
inline row_runs strip_runs(index_t rows, index_t width) { return {rows, width, on_gpu ? strip_length : run_length}; }

GSHARD_FUNCTION inline index_t strip_count(index_t remaining) {
  return remaining < strip_length ? remaining : strip_length;
}

#ifdef GSHARD_DETAIL_GPU
template <class A>
using strip = std::array<A, strip_length>;

template <class T>
using strip_words = std::array<uint4, sizeof(strip<T>) / sizeof(uint4)>;

GSHARD_FUNCTION inline bool moves_as_words(const void* address, index_t count) {
  return count == strip_length && reinterpret_cast<std::uintptr_t>(address) % sizeof(uint4) == 0;
}

template <class T>
GSHARD_FUNCTION inline strip<accumulator_t<T>> load_strip(const T* from, index_t count) {
  strip<T> stored;
  if (moves_as_words(from, count)) {
    const strip_words<T> words = *reinterpret_cast<const strip_words<T>*>(from);
    ::memcpy(static_cast<void*>(&stored), &words, sizeof(words));
  } else {
    for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = from[static_cast<index_t>(i) < count ? i : 0];
  }
  strip<accumulator_t<T>> values;
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = widened(stored[i]);
  return values;
}

template <class T, class A>
GSHARD_FUNCTION inline void store_strip(const strip<A>& values, T* to, index_t count) {
  strip<T> stored;
  for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = convert<T>(values[i]);
  if (moves_as_words(to, count)) {
    strip_words<T> words;
    ::memcpy(&words, &stored, sizeof(words));
    *reinterpret_cast<strip_words<T>*>(to) = words;
  } else {
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (static_cast<index_t>(i) < count) to[i] = stored[i];
    }
  }
}

template <class Op, class A, class... More>
GSHARD_FUNCTION inline strip<A> apply_to_strips(const Op& op, const strip<A>& first, const strip<More>&... more) {
  strip<A> out;
  for (std::size_t i = 0; i < out.size(); ++i) {
    out[i] = apply_to_packs(op, pack<A>{first[i]}, pack<More>{more[i]}...)[0];
  }
  return out;
}

template <class A>
GSHARD_FUNCTION inline pack<A> pack_in(const strip<A>& values, std::size_t i) {
  return {values[i]};
}

template <class A>
GSHARD_FUNCTION inline void put_pack(strip<A>& values, std::size_t i, const pack<A>& part) {
  values[i] = part[0];
}
#else
template <class A>
using strip = pack<A>;

template <class T>
inline strip<accumulator_t<T>> load_strip(const T* from, index_t count) {
  return load(from, count);
}

template <class T, class A>
inline void store_strip(const strip<A>& values, T* to, index_t count) {
  store(values, to, count);
}

template <class Op, class... A>
inline auto apply_to_strips(const Op& op, const strip<A>&... in) {
  return apply_to_packs(op, in...);
}

template <class A>
inline pack<A> pack_in(const strip<A>& values, std::size_t /*i*/) {
  return values;
}

template <class A>
inline void put_pack(strip<A>& values, std::size_t /*i*/, const pack<A>& part) {
  values = part;
}
#endif

}  // namespace gshard::detail
