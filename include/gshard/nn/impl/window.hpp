#pragma once

#include <cstddef>

#include "gshard/nn/window.hpp"

namespace gshard::detail {

/// Windows over the dimensions of [images, ..., channels] between the first and the last.
struct window_geometry {
  fixed_vector<window_dim, static_cast<int>(most_spatial_dims)> along;

  [[nodiscard]] window_geometry transposed() const {
    window_geometry result;
    for (const window_dim& d : along) result.along.push_back(d.transposed());
    return result;
  }

  [[nodiscard]] dims output_shape(dims input, index_t channels) const {
    for (int d = 0; d < along.size(); ++d) input[d + 1] = along[d].outputs;
    return with_size(input, along.size() + 1, channels);
  }

  /// The part of x that a rank's block of the output covers. The output is split as x is.
  [[nodiscard]] box covered(const array& x, int rank) const {
    box part = x.box_of(rank);
    for (int d = 0; d < along.size(); ++d) {
      part.set(d + 1, along[d].covered_by(x.ranks->mesh().interval_of(rank, x.placed[d + 1], along[d].outputs)));
    }
    return part;
  }

  [[nodiscard]] local_windows between(const array& input, const array& output) const {
    local_windows windows{{}, {}, {}, along.size(), output.local.shape[0]};
    for (int d = 0; d < static_cast<int>(most_spatial_dims); ++d) {
      const auto at = static_cast<std::size_t>(d);
      windows.along[at] = d < along.size() ? along[d] : window_dim{};
      windows.held[at] = d < along.size() ? input.local[d + 1] : interval{0, 1};
      windows.made[at] = d < along.size() ? output.local[d + 1] : interval{0, 1};
    }
    return windows;
  }
};

/// An array whose local box is `covered`. One collective-permute brings the halos, corners included.
array with_halos(const char* operation, const array& x, const window_geometry& geometry);

/// An option's number for dimension d of `count`.
index_t spatial_option(const char* operation, const char* name, const nn::spatial& given, int d, int count,
                       index_t otherwise, index_t least);

window_geometry geometry_of(const char* operation, const dims& image, const dims& taps, const nn::window& options,
                            bool pools);

}  // namespace gshard::detail
