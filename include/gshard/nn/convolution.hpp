#pragma once

#include <algorithm>
#include <array>

#include "gshard/nn/window.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard {

namespace detail {

struct convolution_rule {
  layout result;
  axis_list channels;
  conflict clash;
};

/// It is placed as an einsum that sums the input's channels away.
constexpr convolution_rule place_convolution(const layout& x, const layout& w) {
  labels image = trailing_labels(x.ndim(), x.ndim());
  const layout matrix{{w[w.ndim() - 2], w[w.ndim() - 1]}, w.partial};
  const char channel = image.back();
  const placement where = propagate(std::array{image, labels{channel, 'z'}}, std::array{x, matrix});
  image.back() = 'z';
  return {where.result(image), where.splits[channel], where.clash};
}

/// `channels` splits the input's.
variable run_convolution(const variable& x, const variable& w, const nn::window& options, axis_list channels,
                         const layout& placed);

}  // namespace detail

namespace nn {

/// Slides filters w [..., inputs, outputs] over x [images, ..., inputs], in one to three spatial dimensions, without
/// flipping them. The result [images, ..., outputs] is split as x and the outputs are, and split inputs give a partial.
/// Split spatial dimensions cost one collective-permute of halos.
template <tensor X, tensor W>
[[nodiscard]] auto convolution(const X& x, const W& w, const window& options = {}) {
  using namespace detail;
  constexpr layout filters = layout_of<W>;
  constexpr bool fits =
      same_mesh<X, W> && same_element<X, W> && W::ndim == X::ndim &&
      filters.without_dim(std::max(filters.ndim() - 1, 0)).without_dim(std::max(filters.ndim() - 2, 0)).split_axes() ==
          0;
  constexpr bool is_image = check_image<X>();
  static_assert(
      fits || !is_image,
      "nn::convolution: the filters must be [..., inputs, outputs], with the input's type, mesh and number of "
      "dimensions, and their spatial ones whole; cast, reshape or shard them");
  if constexpr (is_image && fits) {
    constexpr convolution_rule rule = place_convolution(layout_of<X>, filters);
    static_assert(
        rule.clash == conflict::none,
        "nn::convolution: the input's and the filters' layouts conflict; split their input channels alike, and "
        "the outputs by an axis of their own or none");
    using result = tensor_for<element_of<X>, mesh_of<X>, rule.result>;
    constexpr axis_list channels = rule.channels;
    return access::make<result>(run_convolution(access::get("nn::convolution", x), access::get("nn::convolution", w),
                                                options, channels, layout_of<result>));
  } else {
    return x;
  }
}

}  // namespace nn

}  // namespace gshard
