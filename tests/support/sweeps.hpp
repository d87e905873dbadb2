#pragma once

// Seeded random shapes and layouts, on which an operation is compared with a naive one.

#include <functional>
#include <random>
#include <vector>

#include "support/reference.hpp"

namespace test {

/// Every rank draws the same.
class chooser {
 public:
  explicit chooser(unsigned seed) : generator_(seed) {}

  std::int64_t from(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(generator_() % static_cast<unsigned>(most - least + 1));
  }
  int below(std::size_t count) { return static_cast<int>(from(0, static_cast<std::int64_t>(count) - 1)); }

  position shape(std::size_t ndim, std::int64_t least, std::int64_t most) {
    position sizes(ndim);
    for (std::int64_t& size : sizes) size = from(least, most);
    return sizes;
  }

  /// Each of `axes` splits some dimension.
  gs::detail::layout splits(std::size_t ndim, gs::detail::axis_set axes) {
    auto placed = gs::detail::layout::replicated(static_cast<int>(ndim));
    const int first = below(2);
    for (const int axis : {first, 1 - first}) {
      if (gs::detail::has(axes, axis)) placed[below(ndim)].push_back(axis);
    }
    return placed;
  }

  /// On a plane, and perhaps partial.
  gs::detail::layout layout(std::size_t ndim) {
    const auto partial = static_cast<gs::detail::axis_set>(below(4) == 0 ? below(4) : 0);
    auto placed = splits(ndim, static_cast<gs::detail::axis_set>(below(2) == 0 ? 3 : below(4)) & ~partial);
    placed.partial = partial;
    return placed;
  }

  dense values(const position& sizes) { return dense::random(sizes, static_cast<unsigned>(generator_())); }

 private:
  std::mt19937 generator_;
};

/// Calls `body` with so many seeds on every plane, and with other seeds on each.
inline void sweep(unsigned seeds, const std::function<void(const gs::detail::context_ptr&, chooser&)>& body) {
  on_planes([&](const plane& mesh) {
    dirty_pool(mesh);
    const auto first = static_cast<unsigned>(1000 * (10 * mesh.size<a>() + mesh.size<b>()));
    for (unsigned seed = first; seed < first + seeds; ++seed) {
      INFO("seed ", seed);
      chooser pick(seed);
      body(gs::detail::access::context_of(mesh), pick);
    }
  });
}

/// The values of a shape, each worked out from its position.
inline dense tabulated(const position& shape, const std::function<double(const position&)>& value) {
  dense all{shape, {}};
  each_position(shape, [&](const position& at) { all.values.push_back(value(at)); });
  return all;
}

/// The bytes that this rank receives while `action` runs.
inline std::int64_t received_during(const gs::detail::context_ptr& ranks, const std::function<void()>& action) {
  const std::int64_t before = ranks->traffic().total().bytes;
  action();
  return ranks->traffic().total().bytes - before;
}

}  // namespace test
