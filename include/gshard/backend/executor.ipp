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
  ++host_waits_;
  if (dry_) std::fill_n(static_cast<std::byte*>(to), bytes, std::byte{0});
  if (!dry_ && bytes > 0) read(to, from, bytes);
  throw_if_bad_input();
}

GSHARD_DETAIL_INLINE void executor::throw_if_bad_input() {
  if (!first_bad_input) return;
  bad_input fault{};
  if (!dry_) read(&fault, first_bad_input.get(), sizeof(fault));
  first_bad_input = nullptr;
  if (fault.operation != nullptr) fail(error_kind::invalid_argument, fault.operation, ": ", fault.describe(fault));
}

}  // namespace gshard::detail
