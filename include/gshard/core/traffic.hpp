#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <ostream>

#include "gshard/sharding/plan.hpp"

namespace gshard {

struct traffic_count {
  std::int64_t calls = 0;
  std::int64_t bytes = 0;  ///< Received from other ranks. An all-reduce counts as a reduce-scatter and an all-gather.
  double seconds = 0;      ///< That the rank spent on them, waiting for slower ranks included. Overlapped time is not.
};

/// What one rank has communicated. Subtract an earlier reading to measure a step.
class traffic {
 public:
  traffic_count& operator[](collective kind) { return counts_[static_cast<std::size_t>(kind)]; }
  const traffic_count& operator[](collective kind) const { return counts_[static_cast<std::size_t>(kind)]; }

  [[nodiscard]] traffic_count total() const {
    traffic_count all;
    for (const traffic_count& count : counts_) all = combined(all, count, 1);
    return all;
  }

  friend traffic operator-(traffic later, const traffic& earlier) {
    for (std::size_t i = 0; i < later.counts_.size(); ++i) {
      later.counts_[i] = combined(later.counts_[i], earlier.counts_[i], -1);
    }
    return later;
  }

  friend std::ostream& operator<<(std::ostream& out, const traffic& t) {
    const char* separator = "";
    for (std::size_t i = 0; i < t.counts_.size(); ++i) {
      if (t.counts_[i].calls == 0) continue;
      out << separator << t.counts_[i].calls << " x " << static_cast<collective>(i) << " (" << t.counts_[i].bytes
          << " bytes)";
      separator = ", ";
    }
    return out << (*separator == '\0' ? "no communication" : "");
  }

 private:
  static traffic_count combined(const traffic_count& a, const traffic_count& b, int sign) {
    return {a.calls + sign * b.calls, a.bytes + sign * b.bytes, a.seconds + sign * b.seconds};
  }

  std::array<traffic_count, detail::collective_names.size()> counts_{};
};

}  // namespace gshard
