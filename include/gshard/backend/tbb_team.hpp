#pragma once

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <memory>

#include "gshard/backend/host_engine.hpp"

namespace gshard::detail {

inline void start_backend(int /*place_on_node*/) {}

/// The cores that this process may run on.
inline int available_cores() { return tbb::info::default_concurrency(); }

/// With one worker, loops run on the rank's own thread and oneTBB is never entered.
struct team {
  int size;
  tbb::task_arena arena;

  explicit team(int workers) : size(workers), arena(workers) {}
};

template <class>
std::shared_ptr<team> make_team(const engine_setup& setup) {
  return std::make_shared<team>(setup.workers);
}
GSHARD_DETAIL_COMPILED(make_team<>)

template <class>
int size_of(const team& workers) {
  return workers.size;
}
GSHARD_DETAIL_COMPILED(size_of<>)

template <class>
void share_out(team& workers, index_t items, index_t grain, range_body body) {
  if (workers.size == 1 || items <= grain) return body(0, items);
  workers.arena.execute([&] {
    tbb::parallel_for(tbb::blocked_range<index_t>(0, items, static_cast<std::size_t>(grain)),
                      [&](const tbb::blocked_range<index_t>& range) { body(range.begin(), range.end()); });
  });
}
GSHARD_DETAIL_COMPILED(share_out<>)

}  // namespace gshard::detail
