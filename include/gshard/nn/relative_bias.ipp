#pragma once

#include <algorithm>
#include <cmath>

#include "gshard/nn/relative_bias.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE index_t relative_bucket(index_t ahead, index_t buckets, const nn::relative_bias_options& options) {
  const index_t on_side = options.bidirectional ? buckets / 2 : buckets;
  const index_t first = options.bidirectional && ahead > 0 ? on_side : 0;
  const index_t distance = options.bidirectional ? std::abs(ahead) : std::max<index_t>(-ahead, 0);
  const index_t exact = on_side / 2;
  if (distance < exact) return first + distance;
  const auto octaves = [&](index_t n) { return std::log2(static_cast<double>(n) / static_cast<double>(exact)); };
  constexpr double rounding = 1e-9;  // a distance on a boundary belongs to the higher bucket
  const double steps = static_cast<double>(on_side - exact) * octaves(distance) / octaves(options.max_distance);
  return first + std::min(on_side - 1, exact + static_cast<index_t>(steps + rounding));
}

}  // namespace gshard::detail
