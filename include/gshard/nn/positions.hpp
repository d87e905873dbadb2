#pragma once

#include <cmath>
#include <cstdint>

#include "gshard/ops/create.hpp"
#include "gshard/ops/einsum.hpp"
#include "gshard/ops/math.hpp"
#include "gshard/ops/slice.hpp"

namespace gshard {

namespace detail {

/// [T, (width + 1) / 2]: position · base^(−2i / width).
template <class A, class Positions>
auto angles_at(const Positions& positions, index_t width, double base) {
  const auto steps = iota<A, spec<whole>>(positions.mesh(), {(width + 1) / 2});
  return einsum<"t,i->ti">(cast<A>(positions), exp(steps * (-2 * std::log(base) / static_cast<double>(width))));
}

}  // namespace detail

namespace nn {

/// The Transformer's signal [count, width] for the positions from `first`, replicated: the sines and then the cosines
/// of position · 10000^(−2i / width). An odd width ends a cosine short.
template <class T, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, spec<whole, whole>> sinusoidal_positions(const Mesh& mesh, std::int64_t first,
                                                                               std::int64_t count, std::int64_t width) {
  const auto positions = iota<std::int64_t, spec<whole>>(mesh, {count}) + first;
  const auto angles = detail::angles_at<accumulator_t<T>>(positions, width, 10000);
  return cast<T>(slice<1>(concat<1>(sin(angles), cos(angles)), 0, width));
}

}  // namespace nn

}  // namespace gshard
