#pragma once

#include <cmath>
#include <cstdint>

#include "gshard/ops/create.hpp"
#include "gshard/ops/einsum.hpp"
#include "gshard/ops/math.hpp"
#include "gshard/ops/slice.hpp"

namespace gshard::nn {

/// The Transformer's signal [count, width] for the positions from `first`, replicated: the sines and then the cosines
/// of position · 10000^(−2i / width). An odd width ends a cosine short.
template <class T, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, spec<whole, whole>> sinusoidal_positions(const Mesh& mesh, std::int64_t first,
                                                                               std::int64_t count, std::int64_t width) {
  using A = accumulator_t<T>;
  const auto positions = cast<A>(iota<std::int64_t, spec<whole>>(mesh, {count}) + first);
  const auto steps = iota<A, spec<whole>>(mesh, {(width + 1) / 2});
  const auto angles = einsum<"t,i->ti">(positions, exp(steps * (-2 * std::log(10000) / static_cast<double>(width))));
  return cast<T>(slice<1>(concat<1>(sin(angles), cos(angles)), 0, width));
}

}  // namespace gshard::nn
