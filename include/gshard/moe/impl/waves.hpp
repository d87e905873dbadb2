#pragma once

// How a rank's experts are shared among its workers. A wave is a few neighbouring experts, which go through a whole
// block together, so that their rows stay in the cache.

#include <algorithm>
#include <cstddef>
#include <vector>

#include "gshard/moe/impl/dispatch_plan.hpp"

namespace gshard::detail {

struct wave {
  expert_rows part;
  bool is_shared;  // it is too much for one worker, so all work on each of its steps
};

/// They cover a chunk, in order. `row_bytes` are those of a hidden row.
inline std::vector<wave> waves_of(const dispatch_plan& plan, const expert_rows& chunk, const executor& space,
                                  index_t row_bytes) {
  if (!space.tiles_for_cache()) return {{chunk, true}};
  const index_t first = chunk.experts.offset;
  const auto rows_of = [&](index_t expert) { return overlap(plan.rows_of({expert, 1}), chunk.rows); };
  const index_t workers = space.workers();
  // With few rows, the time goes on reading the weights.
  const auto effort_of = [&](index_t expert) {
    const index_t rows = rows_of(expert).size;
    return rows == 0 ? 0 : rows + 4;
  };
  index_t total = 0;
  for (index_t expert = first; expert < first + chunk.experts.size; ++expert) total += effort_of(expert);

  std::vector<wave> found;
  index_t effort = 0;  // of the last wave
  for (index_t expert = first; expert < first + chunk.experts.size; ++expert) {
    constexpr index_t enough_to_cut = 256;
    const index_t own = effort_of(expert);
    const bool is_hot = own * workers * (own < enough_to_cut ? 1 : 4) > total && workers > 1;
    const auto has_room = [&](const wave& last) {
      const index_t bytes = last.part.rows.size * row_bytes;
      if (is_hot) return last.is_shared && bytes < workers * (index_t{16} << 20);
      return !last.is_shared && bytes < index_t{128} << 10 && (workers == 1 || (effort + own) * 2 * workers <= total);
    };
    if (found.empty() || (own > 0 && !has_room(found.back()))) {
      found.push_back({{{expert, 0}, {rows_of(expert).offset, 0}}, is_hot});
      effort = 0;
    }
    ++found.back().part.experts.size;
    found.back().part.rows.size += rows_of(expert).size;
    effort += own;
  }
  return found;
}

/// Calls run(i) for each wave. Those that are not shared are handed to whichever worker is free.
inline void run_waves(executor& space, const std::vector<wave>& waves, function_ref<void(std::size_t)> run) {
  for (std::size_t first = 0, stop = 1; first < waves.size(); first = stop++) {
    while (stop < waves.size() && !waves[first].is_shared && !waves[stop].is_shared) ++stop;
    const auto task = [&](index_t i) { run(first + static_cast<std::size_t>(i)); };
    space.for_tasks(static_cast<index_t>(stop - first), task);
  }
}

}  // namespace gshard::detail
