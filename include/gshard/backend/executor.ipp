#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include "gshard/backend/executor.hpp"
#include "gshard/backend/pool.hpp"
#include "gshard/backend/zero_pages.hpp"

#ifdef GSHARD_USE_KOKKOS
#include "gshard/backend/kokkos_runtime.ipp"
#endif
#ifndef GSHARD_DETAIL_GPU
#include "gshard/backend/cpu/engine.ipp"
#endif

namespace gshard::detail {

struct count_lock : std::mutex {};

GSHARD_DETAIL_INLINE executor::executor(const engine_setup& setup)
    : engine(setup),
      pool_(std::make_shared<pool>(setup.dry)),
      dry_(setup.dry),
      tiles_for_cache_(setup.tiles_for_cache),
      zeros_(std::make_shared<zero_pages>()),
      counting_(std::make_shared<count_lock>()) {}

GSHARD_DETAIL_INLINE void executor::count(const work_done& work) {
  const std::scoped_lock<std::mutex> lock(*counting_);
  flops_ += work.flops;
  if (sink) sink->add_work(work);
}

GSHARD_DETAIL_INLINE std::byte* executor::zeros(index_t bytes) { return zeros_->at_least(bytes); }

GSHARD_DETAIL_INLINE memory_stats executor::memory() const { return pool_->stats(); }

GSHARD_DETAIL_INLINE std::shared_ptr<void> executor::hold_freed_blocks() { return pool_->hold_freed_blocks(); }

GSHARD_DETAIL_INLINE void executor::trim() { pool_->trim(); }

GSHARD_DETAIL_INLINE buffer executor::allocate(const char* operation, index_t bytes, bool lasts) {
  return pool_->allocate(*this, operation, bytes, lasts);
}

GSHARD_DETAIL_INLINE buffer executor::upload(const char* operation, const void* from, index_t bytes) {
  buffer copy = allocate(operation, bytes);
  to_device(copy.get(), from, bytes);
  return copy;
}

GSHARD_DETAIL_INLINE void executor::to_host(void* to, const std::byte* from, index_t bytes) {
  ++reads_by_host_;
  if (dry_) std::fill_n(static_cast<std::byte*>(to), bytes, std::byte{0});
  if (!dry_ && bytes > 0) read(to, from, bytes);
  throw_if_bad_index();
}

GSHARD_DETAIL_INLINE void executor::throw_if_bad_index() {
  if (!first_bad_index) return;
  bad_index found{};
  if (!dry_) read(&found, first_bad_index.get(), sizeof(found));
  first_bad_index = nullptr;
  if (found.operation == nullptr) return;
  fail(error_kind::invalid_argument, found.operation, ": the index ", found.index,
       found.length == 1 ? "" : text(", with ", found.length, " elements from there,"),
       " is out of range for a size of ", found.size);
}

}  // namespace gshard::detail
