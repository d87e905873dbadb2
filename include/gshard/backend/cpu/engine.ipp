#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

#include "gshard/backend/cpu/engine.hpp"

#ifdef GSHARD_USE_KOKKOS
#include "gshard/backend/cpu/kokkos_team.ipp"
#else
#include "gshard/backend/cpu/tbb_team.ipp"
#endif

namespace gshard::detail {

inline constexpr index_t huge_page = index_t{2} << 20;

inline std::align_val_t alignment_for(index_t bytes) {
  constexpr index_t cache_line = 64;
  return static_cast<std::align_val_t>(bytes >= huge_page ? huge_page : cache_line);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a GPU's engine needs its device for this
GSHARD_DETAIL_INLINE std::byte* engine::reserve(index_t bytes) const {
  void* data = ::operator new(static_cast<std::size_t>(bytes), alignment_for(bytes), std::nothrow);
  if (data == nullptr) return nullptr;
#ifdef MADV_HUGEPAGE
  if (bytes >= huge_page) madvise(data, static_cast<std::size_t>(bytes), MADV_HUGEPAGE);
#endif
  return marked(static_cast<std::byte*>(data));
}

GSHARD_DETAIL_INLINE void engine::release(std::byte* data, index_t bytes) {
  ::operator delete(unmarked(data), alignment_for(bytes));
}

}  // namespace gshard::detail
