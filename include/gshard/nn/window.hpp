#pragma once

// What convolution and pooling share: their options, and the halos that their windows need.

#include <array>
#include <concepts>
#include <cstdint>
#include <type_traits>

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

constexpr axis_set spatial_axes(const layout& image) {
  return image.without_dim(image.ndim() - 1).without_dim(0).split_axes();
}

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
