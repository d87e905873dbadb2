#pragma once

#include <string>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

std::string picture_of(const array& x, bool as_svg);

}  // namespace detail

/// Lines for a terminal: a box for each shard, with its indices and the ranks that hold it. Of many shards it shows the
/// first and the last. It does not communicate.
template <tensor X>
[[nodiscard]] std::string draw(const X& x) {
  return detail::picture_of(detail::access::get("draw", x), false);
}

/// The same as an SVG document.
template <tensor X>
[[nodiscard]] std::string draw_svg(const X& x) {
  return detail::picture_of(detail::access::get("draw_svg", x), true);
}

}  // namespace gshard
