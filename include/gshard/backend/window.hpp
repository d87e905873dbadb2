#pragma once

// Which input pixels the windows of a convolution or a pooling cover.

#include <algorithm>
#include <array>
#include <cstddef>

#include "gshard/base/config.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

/// Along one spatial dimension, in global coordinates. Output o's tap t lies at o·stride + t·spacing − low, where the
/// input's elements are `base` apart.
struct window_dim {
  index_t taps = 1;
  index_t stride = 1;
  index_t low = 0;
  index_t base = 1;
  index_t spacing = 1;
  index_t inputs = 1;
  index_t outputs = 1;

  [[nodiscard]] index_t reach() const { return (taps - 1) * spacing; }

  /// -1 in the padding, or between the input's elements.
  [[nodiscard]] GSHARD_FUNCTION index_t source(index_t output, index_t tap) const {
    index_t at = output * stride + tap * spacing - low;
    if (base > 1) at = at % base == 0 ? at / base : -1;
    return at >= 0 && at < inputs ? at : -1;
  }

  [[nodiscard]] interval covered_by(interval some) const {
    const index_t first = ceil_div(std::max<index_t>(some.offset * stride - low, 0), base);
    const index_t last = (some.offset + some.size - 1) * stride + reach() - low;
    return overlap(interval{first, some.size == 0 || last < 0 ? 0 : last / base + 1 - first}, interval{0, inputs});
  }

  /// From inputs to the outputs that read them, with the taps in reverse.
  [[nodiscard]] window_dim transposed() const { return {taps, base, reach() - low, stride, spacing, outputs, inputs}; }
};

inline constexpr std::size_t most_spatial_dims = 3;

/// One rank's windows, between dense [images, ..., channels] arrays. Dimensions that they lack come last, with size 1.
struct local_windows {
  std::array<window_dim, most_spatial_dims> along;
  std::array<interval, most_spatial_dims> held;  // of the input
  std::array<interval, most_spatial_dims> made;  // of the output
  int spatial_dims = 0;
  index_t images = 0;

  struct place {
    index_t image;
    std::array<index_t, most_spatial_dims> at;
  };

  [[nodiscard]] GSHARD_FUNCTION index_t taps() const { return along[0].taps * along[1].taps * along[2].taps; }
  [[nodiscard]] index_t input_pixels() const { return images * held[0].size * held[1].size * held[2].size; }
  [[nodiscard]] index_t output_pixels() const { return images * made[0].size * made[1].size * made[2].size; }

  [[nodiscard]] GSHARD_FUNCTION place place_of(index_t pixel) const {
    place found{};
    for (auto d = static_cast<std::size_t>(spatial_dims); d-- > 0; pixel /= made[d].size)
      found.at[d] = made[d].offset + pixel % made[d].size;
    found.image = pixel;
    return found;
  }

  /// Calls visit(tap, its input pixel or -1, count) for the taps from `first` up to `last`. Taps in one row whose
  /// pixels are neighbours come in one call.
  template <class Visit>
  GSHARD_FUNCTION void each_run(const place& output, index_t first, index_t last, const Visit& visit) const {
    const auto inner = static_cast<std::size_t>(spatial_dims - 1);
    const window_dim& row = along[inner];
    const bool joins = row.spacing == 1 && row.base == 1 && row.source(output.at[inner], row.taps - 1) >= 0;
    std::array<index_t, most_spatial_dims> tap{};
    if (first > 0)
      tap = {first / along[2].taps / along[1].taps, first / along[2].taps % along[1].taps, first % along[2].taps};
    for (index_t number = first; number < last;) {
      index_t pixel = output.image;
      for (std::size_t d = 0; d <= inner && pixel >= 0; ++d) {
        const index_t at = along[d].source(output.at[d], tap[d]);
        pixel = at < 0 ? -1 : pixel * held[d].size + at - held[d].offset;
      }
      const index_t count = joins && pixel >= 0 ? std::min(row.taps - tap[inner], last - number) : 1;
      visit(number, pixel, count);
      number += count;
      tap[inner] += count;
      for (std::size_t d = inner; d > 0 && tap[d] == along[d].taps; ++tap[--d]) tap[d] = 0;
    }
  }

  /// Calls visit(tap, its input pixel) for the taps that have one.
  template <class Visit>
  GSHARD_FUNCTION void each_pixel(const place& output, const Visit& visit) const {
    each_run(output, 0, taps(), [&](index_t tap, index_t pixel, index_t count) {
      for (index_t i = 0; i < count && pixel >= 0; ++i) visit(tap + i, pixel + i);
    });
  }
};

}  // namespace gshard::detail
