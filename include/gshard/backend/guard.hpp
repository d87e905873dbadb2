#pragma once

// With GSHARD_GUARD_MEMORY, a test mode, the host crashes on touching tensor memory, as it would beside a GPU. The pool
// marks the top bits of its addresses, which makes them invalid, and only kernels, GEMMs and copies get them unmarked.

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace gshard::detail {

#ifdef GSHARD_GUARD_MEMORY
inline constexpr std::uintptr_t guard_mark = std::uintptr_t{0x5AC3} << 48U;
#else
inline constexpr std::uintptr_t guard_mark = 0;
#endif

constexpr std::uintptr_t unmarked_word(std::uintptr_t word) {
  return word >> 48U == guard_mark >> 48U ? word ^ guard_mark : word;
}

// NOLINTBEGIN(performance-no-int-to-ptr): changing addresses is the point
template <class T>
T* marked(T* address) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(address) | guard_mark);
}

template <class T>
T* unmarked(T* address) {
  return reinterpret_cast<T*>(unmarked_word(reinterpret_cast<std::uintptr_t>(address)));
}
// NOLINTEND(performance-no-int-to-ptr)

/// A copy of a kernel in which the addresses that it holds by value can be used. One that it reaches through a
/// reference into the host's memory stays marked, and a device could not follow that reference either.
template <class Kernel>
Kernel with_addresses_unmarked(Kernel kernel) {
  if constexpr (guard_mark != 0) {
    auto* bytes = reinterpret_cast<std::byte*>(&kernel);
    for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= sizeof(Kernel); at += sizeof(std::uintptr_t)) {
      std::uintptr_t word = 0;
      std::memcpy(&word, bytes + at, sizeof(word));
      word = unmarked_word(word);
      std::memcpy(bytes + at, &word, sizeof(word));
    }
  }
  return kernel;
}

}  // namespace gshard::detail
