#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gshard/backend/cpu/looped_matrix.hpp"

namespace gshard::detail {

/// Memory that will be wanted soon. It is asked for a little at a time between products, and arrives while they run.
class lookahead {
 public:
  void clear() {
    runs_.clear();
    next_ = 0;
    lines_ = 0;
  }

  void add(looped_mover& mover, const looped_matrix& x) {
    mover.each_run(x, [this](const std::byte* start, index_t bytes) {
      const auto skew = static_cast<index_t>(reinterpret_cast<std::uintptr_t>(start) % line);
      runs_.push_back({start - skew, (skew + bytes + line - 1) / line});
      lines_ += runs_.back().lines;
    });
  }

  [[nodiscard]] bool is_empty() const { return lines_ == 0; }

  /// Spreads all of it over so many calls of `fetch_some`.
  void spread_over(index_t calls) { each_time_ = ceil_div(lines_, calls); }

  void fetch_some() {
    for (index_t left = each_time_; left > 0 && next_ < runs_.size();) {
      run& own = runs_[next_];
      const index_t count = std::min(left, own.lines);
      for (index_t i = 0; i < count; ++i) __builtin_prefetch(own.start + i * line, 0, into_second_cache);
      own = {own.start + count * line, own.lines - count};
      left -= count;
      if (own.lines == 0) ++next_;
    }
  }

 private:
  static constexpr index_t line = 64;

  struct run {
    const std::byte* start;
    index_t lines;
  };

  std::vector<run> runs_;
  std::size_t next_ = 0;
  index_t lines_ = 0;
  index_t each_time_ = 0;
};

}  // namespace gshard::detail
