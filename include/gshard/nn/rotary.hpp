#pragma once

#include <cmath>
#include <cstdint>

#include "gshard/nn/positions.hpp"

namespace gshard {
namespace detail {

template <class A>
struct turn_op {
  A direction;

  GSHARD_FUNCTION A operator()(A own, A other, A cosine, A sine) const {
    return own * cosine + direction * other * sine;
  }
};

/// The tables are [T or 1, D / 2]. A direction of -1 turns back.
template <class T>
array turned(const array& x, const array& cosines, const array& sines, accumulator_t<T> direction) {
  using A = accumulator_t<T>;
  array result = uninitialized_like("nn::rotary", x, x.type);
  const index_t half = x.shape[3] / 2;
  const auto half_of = [&](const array& from, index_t which) { return from.data().slice(3, which * half, half); };
  const auto for_each_head = [&](const array& table) {
    return view::dense(table.data().data, table.type, {table.shape[0], 1, half}).stretched(half_of(x, 0).shape);
  };
  for (const index_t which : {0, 1}) {
    map<T, T, T, A, A>(x.space(), turn_op<A>{which == 0 ? -direction : direction}, half_of(result, which),
                       half_of(x, which), half_of(x, 1 - which), for_each_head(cosines), for_each_head(sines));
  }
  return result;
}

template <class T>
variable rotary_variable(const variable& x, const array& cosines, const array& sines) {
  constexpr const char* operation = "nn::rotary";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, cosines);
  if (x.shape[3] % 2 != 0 || (cosines.shape[0] != x.shape[1] && cosines.shape[0] != 1)) {
    fail(error_kind::shape, operation, ": x is ", x.shape, " and there are ", cosines.shape[0],
         " positions, but it must be [B, T, H, D] with an even D, for T positions or one");
  }
  return recorded(turned<T>(x, cosines, sines, 1), {source_of(x)},
                  [cosines, sines](pullback& back) { back.give(0, turned<T>(back.take(), cosines, sines, -1)); });
}
GSHARD_DETAIL_COMPILED_FLOATS(rotary_variable)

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
    return access::make<X>(rotary_variable<element_of<X>>(
        access::get("nn::rotary", x), access::get("nn::rotary", cos(angles)), access::get("nn::rotary", sin(angles))));
  } else {
    return x;
  }
}

}  // namespace nn
}  // namespace gshard
