#pragma once

// Shards as sets of row-major positions, which can be compared across a change of shape.

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

/// A box whose dimensions are merged wherever they can be, so that it does not depend on how they were grouped.
class position_set {
 public:
  struct run {
    index_t start = 0;
    index_t length = 0;  // 0 past the last
    index_t offset = 0;  // in the shard
  };

  /// Adds a dimension inside those so far.
  void nest(interval range, index_t size) {
    const int outer = sizes_.size() - 1;
    if (range.size == 0 || part_.size() == 0) {
      part_ = {{0}, {0}};
      sizes_ = {1};
    } else if (range.size == size || part_.shape[outer] == 1) {
      part_.set(outer, {part_.offset[outer] * size + range.offset, part_.shape[outer] * range.size});
      sizes_[outer] *= size;
    } else {
      part_.push_back(range);
      sizes_.push_back(size);
    }
  }

  /// The first neighbouring positions at or after `position`.
  [[nodiscard]] run from(index_t position) const {
    if (part_.size() == 0 || position >= product(sizes_)) return {};
    dims at = unravelled(position, sizes_);
    const auto stop = [&](int d) { return part_.offset[d] + part_.shape[d]; };
    int kept = 0;
    while (kept < at.size() && at[kept] >= part_.offset[kept] && at[kept] < stop(kept)) ++kept;
    if (kept < at.size() && at[kept] >= stop(kept)) {
      while (kept > 0 && at[kept - 1] + 1 == stop(kept - 1)) --kept;
      if (kept == 0) return {};
      ++at[kept - 1];
    }
    run found;
    for (int d = 0; d < at.size(); ++d) {
      if (d >= kept) at[d] = part_.offset[d];
      found = {found.start * sizes_[d] + at[d], stop(d) - at[d],
               found.offset * part_.shape[d] + at[d] - part_.offset[d]};
    }
    return found;
  }

  /// The positions within which the pattern repeats.
  [[nodiscard]] interval span() const {
    return {part_.offset[0] * period(), part_.size() == 0 ? 0 : part_.shape[0] * period()};
  }
  [[nodiscard]] index_t period() const { return product(sizes_, 1); }
  [[nodiscard]] index_t per_period() const { return product(part_.shape, 1); }

  friend bool operator==(const position_set&, const position_set&) = default;

 private:
  box part_{{0}, {1}};
  dims sizes_{1};
};

/// Equal runs at equal distances in each of two shards, all of which may be repeated.
struct shared_runs {
  std::array<index_t, 2> offsets;
  index_t length;
  index_t count = 1;
  std::array<index_t, 2> steps{};
  index_t repeats = 1;
  std::array<index_t, 2> strides{};

  /// False if the run is not the next of these.
  bool extend(const std::array<index_t, 2>& at, index_t size) {
    const std::array gaps{at[0] - offsets[0], at[1] - offsets[1]};
    if (size != length) return false;
    if (count == 1) steps = gaps;
    if (gaps[0] != count * steps[0] || gaps[1] != count * steps[1]) return false;
    ++count;
    return true;
  }
};

inline std::vector<shared_runs> intersect_within(const position_set& a, const position_set& b, interval range) {
  std::vector<shared_runs> found;
  const index_t stop = range.offset + range.size;
  for (position_set::run mine = a.from(range.offset); mine.length > 0 && mine.start < stop;) {
    const position_set::run theirs = b.from(mine.start);
    if (theirs.length == 0) break;
    const index_t length = theirs.start == mine.start ? std::min({mine.length, theirs.length, stop - mine.start}) : 0;
    const std::array offsets{mine.offset, theirs.offset};
    if (length > 0 && (found.empty() || !found.back().extend(offsets, length))) found.push_back({offsets, length});
    mine = a.from(theirs.start + length);
  }
  return found;
}

/// It is cut in the same places whichever set comes first. Only one common period is walked, and then what is left.
inline std::vector<shared_runs> intersect(const position_set& a, const position_set& b) {
  const interval both = overlap(a.span(), b.span());
  const index_t period = std::lcm(a.period(), b.period());
  const index_t repeats = period == 1 ? 0 : both.size / period;
  std::vector<shared_runs> found = intersect_within(a, b, {both.offset, repeats == 0 ? 0 : period});
  for (shared_runs& runs : found) {
    runs.repeats = repeats;
    runs.strides = {period / a.period() * a.per_period(), period / b.period() * b.per_period()};
  }
  const std::vector<shared_runs> rest =
      intersect_within(a, b, {both.offset + repeats * period, both.size - repeats * period});
  found.insert(found.end(), rest.begin(), rest.end());
  return found;
}

}  // namespace gshard::detail
