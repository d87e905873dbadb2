#pragma once

#include <cstdint>
#include <numeric>
#include <ostream>
#include <vector>

#include "gshard/moe/routing.hpp"
#include "gshard/ops/read.hpp"

namespace gshard::moe {

/// What to watch in a layer. It is the same on every rank.
struct statistics {
  /// The tokens that each expert got.
  std::vector<std::int64_t> loads;
  /// The share of assignments that were lost to capacity.
  double drop_rate = 0;
  /// The share of tokens that reached no expert.
  double unrouted_rate = 0;
  /// In nats per token.
  double entropy = 0;
  /// From all ranks to others.
  std::int64_t bytes_sent = 0;

  friend std::ostream& operator<<(std::ostream& out, const statistics& s) {
    return out << "loads " << detail::joined(s.loads, " ") << "; drop rate " << s.drop_rate << "; unrouted "
               << s.unrouted_rate << "; entropy " << s.entropy << "; " << s.bytes_sent << " bytes sent";
  }
};

/// A collective that reads on the host. `moved` is a layer's `traffic`, or the difference of two `mesh.traffic()`.
template <class T, class Mesh, class Groups>
[[nodiscard]] statistics statistics_of(const routing<T, Mesh, Groups>& route, const traffic& moved = {}) {
  const auto loads = route.loads();
  statistics found{to_vector(loads)};
  const std::int64_t dropped = item(route.dropped());
  const std::int64_t wanted = std::accumulate(found.loads.begin(), found.loads.end(), dropped);
  found.drop_rate = wanted == 0 ? 0 : static_cast<double>(dropped) / static_cast<double>(wanted);
  found.unrouted_rate = item(route.unrouted_rate());
  found.entropy = item(route.entropy());
  found.bytes_sent = loads.mesh().all_reduce(moved.total().bytes);
  return found;
}

}  // namespace gshard::moe
