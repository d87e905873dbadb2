#pragma once

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <memory>

#include "gshard/backend/executor.hpp"

namespace gshard::detail {

/// The cores that this process may run on.
inline int available_cores() { return tbb::info::default_concurrency(); }

/// One rank's share of oneTBB's workers.
struct arena : tbb::task_arena {
  using task_arena::task_arena;
};

template <class>
std::shared_ptr<arena> make_arena(int workers) {
  return std::make_shared<arena>(workers);
}
GSHARD_COMPILED(make_arena<>)

template <class>
void run_in_arena(arena& workers, index_t items, index_t grain, range_body body) {
  workers.execute([&] {
    tbb::parallel_for(tbb::blocked_range<index_t>(0, items, static_cast<std::size_t>(grain)),
                      [&](const tbb::blocked_range<index_t>& range) { body(range.begin(), range.end()); });
  });
}
GSHARD_COMPILED(run_in_arena<>)

}  // namespace gshard::detail
