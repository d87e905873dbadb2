#pragma once

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <memory>

#include "gshard/backend/cpu/engine.hpp"
#include "gshard/backend/cpu/kernel_set.hpp"
#include "gshard/backend/runtime.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void start_backend(int /*place_on_node*/) {}

GSHARD_DETAIL_INLINE int available_cores() { return tbb::info::default_concurrency(); }

/// With one worker, loops run on the rank's own thread and oneTBB is never entered.
struct crew {
  tbb::task_arena arena;
  explicit crew(int workers) : arena(workers) {}
};

GSHARD_DETAIL_INLINE engine::engine(const engine_setup& setup)
    : crew_(std::make_shared<crew>(setup.workers)), workers_(setup.workers), kernels_(kernels_for(setup)) {}

GSHARD_DETAIL_INLINE void engine::share_out(index_t items, index_t grain, range_body body) {
  if (workers_ == 1 || items <= grain) return body(0, items);
  crew_->arena.execute([&] {
    tbb::parallel_for(tbb::blocked_range<index_t>(0, items, static_cast<std::size_t>(grain)),
                      [&](const tbb::blocked_range<index_t>& range) { body(range.begin(), range.end()); });
  });
}

}  // namespace gshard::detail
