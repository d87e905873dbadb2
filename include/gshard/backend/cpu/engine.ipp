#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <new>

#include "gshard/backend/cpu/engine.hpp"

#ifdef GSHARD_USE_KOKKOS
#include "gshard/backend/cpu/kokkos_crew.ipp"
#else
#include "gshard/backend/cpu/tbb_crew.ipp"
#endif

namespace gshard::detail {

GSHARD_DETAIL_INLINE void engine::for_tasks(index_t count, function_ref<void(index_t)> task) {
  if (count <= 1 || workers() == 1) {
    for (index_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<index_t> next = 0;
  share_out(std::min<index_t>(count, workers_), 1, [&](index_t /*first*/, index_t /*last*/) {
    const std::unique_ptr<bool, void (*)(bool*)> until_done(&is_in_task(), [](bool* state) { *state = false; });
    is_in_task() = true;
    for (index_t i = next++; i < count; i = next++) task(i);
  });
}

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
