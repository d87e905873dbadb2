#pragma once

// What convolution and pooling share: their options, and the halos that their windows need.

#include <concepts>
#include <cstdint>
#include <utility>

#include "gshard/backend/window.hpp"
#include "gshard/ops/halo.hpp"

namespace gshard {
namespace nn {

/// One number for every spatial dimension, such as `2`, or one for each, such as `{2, 1}`.
class spatial {
 public:
  /// Not given, so the default applies.
  spatial() = default;

  template <std::integral... Numbers>
  spatial(Numbers... numbers) : numbers_{static_cast<std::int64_t>(numbers)...} {
    static_assert(sizeof...(Numbers) <= detail::most_spatial_dims,
                  "nn::spatial: there are at most three spatial dimensions; give one number, or one for each");
  }

 private:
  friend struct detail::access;

  detail::dims numbers_;
};

// NOLINTBEGIN(readability-redundant-member-init): without them, compilers warn of each field that is left out
struct window {
  /// By default 1 in a convolution, and the window's size in a pooling.
  spatial stride = {};
  /// On both sides, by default 0. A negative one crops.
  spatial padding = {};
  /// In its place, on one side.
  spatial padding_low = {};
  spatial padding_high = {};
  /// How far apart the input's elements are put, with padding between, before its ends are padded. By default 1.
  spatial base_dilation = {};
  /// How far apart the window's taps are. By default 1.
  spatial window_dilation = {};
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace nn

namespace detail {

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

constexpr axis_set spatial_axes(const layout& image) {
  return image.without_dim(image.ndim() - 1).without_dim(0).split_axes();
}

/// An array whose local box is `covered`. One collective-permute brings the halos, corners included.
template <class = void>
array with_halos(const char* operation, const array& x, const window_geometry& geometry) {
  const auto wanted = [&](int rank) { return geometry.covered(x, rank); };
  const axis_set axes = spatial_axes(x.placed);
  array window = x;
  window.local = wanted(x.ranks->rank());
  if (window.local == x.local && !x.ranks->spans_ranks(axes)) return window;
  allocate(operation, window);
  hasher arguments;
  for (const window_dim& d : geometry.along)
    arguments << d.taps << d.stride << d.low << d.base << d.spacing << d.outputs;
  halo_route{operation, axes, arguments.value(), wanted}.fetch(x, window);
  return window;
}
GSHARD_DETAIL_COMPILED(with_halos<>)

/// An option's number for dimension d of `count`.
inline index_t spatial_option(const char* operation, const char* name, const nn::spatial& given, int d, int count,
                              index_t otherwise, index_t least) {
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

template <class = void>
window_geometry geometry_of(const char* operation, const dims& image, const dims& taps, const nn::window& options,
                            bool pools) {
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
GSHARD_DETAIL_COMPILED(geometry_of<>)

template <class X>
constexpr auto check_image() {
  constexpr bool fits = floating_element<element_of<X>> && X::ndim >= 3 && X::ndim <= 2 + most_spatial_dims;
  static_assert(fits,
                "convolution or pooling: the input must be floating-point [images, ..., channels], with one to three "
                "spatial dimensions between; cast or reshape it");
  return fits;
}

template <class X>
constexpr auto make_halo_plan() {
  constexpr axis_set axes = check_image<X>() ? spatial_axes(layout_of<X>) : 0;
  const std::array steps{step{axes == 0, collective::collective_permute, axes, layout_of<X>, layout_of<X>, 0}};
  return plan < axes == 0 ? 0 : 1 > (steps, names_of<mesh_of<X>>);
}

}  // namespace detail

namespace nn {

/// The collectives of a convolution or a pooling of a tensor of this type.
template <tensor X>
inline constexpr auto window_plan = detail::make_halo_plan<std::remove_cvref_t<X>>();

}  // namespace nn
}  // namespace gshard
