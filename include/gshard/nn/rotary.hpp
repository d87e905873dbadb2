#pragma once

#include "gshard/nn/positions.hpp"

namespace gshard {

namespace detail {

template <class A>
variable rotary_variable(const variable& x, const array& cosines, const array& sines);

}  // namespace detail

namespace nn {

/// RoPE on queries or keys [B, T, H, D], with no communication: coordinates i and i + D/2 turn by position ·
/// base^(−2i / D). `positions` is replicated, and is [T], or [1] for tokens that share one.
template <tensor X, tensor Positions>
[[nodiscard]] X rotary(const X& x, const Positions& positions, double base = 10000) {
  using namespace detail;
  constexpr layout placed = layout_of<X>;
  constexpr bool fits = floating_element<element_of<X>> && placed.ndim() == 4 && placed.partial == 0 &&
                        placed[1].empty() && placed[3].empty() && same_mesh<X, Positions> &&
                        layout_of<Positions> == layout::replicated(1);
  static_assert(
      fits,
      "nn::rotary: it takes floating-point [B, T, H, D] with only B and H split, and replicated positions [T]; "
      "cast or shard them");
  if constexpr (fits) {
    const auto angles = angles_at<accumulator_t<element_of<X>>>(positions, x.shape()[3], base);
    return access::make<X>(rotary_variable<accumulator_t<element_of<X>>>(
        access::get("nn::rotary", x), access::get("nn::rotary", cos(angles)), access::get("nn::rotary", sin(angles))));
  } else {
    return x;
  }
}

}  // namespace nn

}  // namespace gshard
