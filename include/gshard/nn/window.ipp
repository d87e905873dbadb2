#pragma once

#include <algorithm>
#include <cstdint>

#include "gshard/nn/impl/window.hpp"
#include "gshard/nn/window.hpp"
#include "gshard/ops/impl/halo.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE array with_halos(const char* operation, const array& x, const window_geometry& geometry) {
  const auto wanted = [&](int rank) { return geometry.covered(x, rank); };
  const axis_set axes = spatial_axes(x.placed);
  array window = x;
  window.local = wanted(x.ranks->rank());
  if (window.local == x.local && !x.ranks->spans_ranks(axes)) return window;
  allocate(operation, window);
  hasher arguments;
  for (const window_dim& d : geometry.along)
    arguments << d.taps << d.stride << d.low << d.base << d.spacing << d.outputs;
  halo_exchange_plan{operation, axes, arguments.value(), wanted}.fetch(x, window);
  return window;
}

GSHARD_DETAIL_INLINE index_t spatial_option(const char* operation, const char* name, const nn::spatial& given, int d,
                                            int count, index_t otherwise, index_t least) {
  constexpr index_t most = index_t{1} << 20;
  const dims& numbers = access::numbers_of(given);
  if (numbers.empty()) return otherwise;
  if (numbers.size() != 1 && numbers.size() != count) {
    fail(error_kind::shape, operation, ": ", name, " is ", numbers, ", but there are ", count, " spatial dimensions");
  }
  const index_t number = numbers[numbers.size() == 1 ? 0 : d];
  if (number >= std::max(least, -most) && number <= most) return number;
  fail(error_kind::invalid_argument, operation, ": ", name, " is ", number, ", but must be from ",
       std::max(least, -most), " to ", most);
}

GSHARD_DETAIL_INLINE window_geometry geometry_of(const char* operation, const dims& image, const dims& taps,
                                                 const nn::window& options, bool pools) {
  window_geometry geometry;
  for (int d = 0; d < image.size() - 2; ++d) {
    const auto option = [&](const char* name, const nn::spatial& given, index_t otherwise, index_t least = 1) {
      return spatial_option(operation, name, given, d, image.size() - 2, otherwise, least);
    };
    const index_t padding = option("padding", options.padding, 0, INT64_MIN);
    const index_t high = option("padding_high", options.padding_high, padding, INT64_MIN);
    window_dim along{option("the window's size", taps[d], 0),
                     option("stride", options.stride, pools ? taps[d] : 1),
                     option("padding_low", options.padding_low, padding, INT64_MIN),
                     option("base_dilation", options.base_dilation, 1),
                     option("window_dilation", options.window_dilation, 1),
                     image[d + 1]};
    check_shape(operation, {along.inputs, along.base});
    const index_t length = (along.inputs == 0 ? 0 : (along.inputs - 1) * along.base + 1) + along.low + high;
    if (length <= along.reach()) {
      fail(error_kind::shape, operation, ": in dimension ", d + 1, " of ", image, ", a window that spans ",
           along.reach() + 1, " does not fit in the ", length, " that dilation and padding leave");
    }
    along.outputs = (length - along.reach() - 1) / along.stride + 1;
    geometry.along.push_back(along);
  }
  return geometry;
}

}  // namespace gshard::detail
