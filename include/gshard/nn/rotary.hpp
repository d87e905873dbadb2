#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gshard/base/tree.hpp"
#include "gshard/ops/update_slice.hpp"

namespace gshard {

namespace nn {

/// For a model that was trained on `original_length` positions, and serves `factor` times as many.
struct llama3_scaling {
  double factor = 8;
  std::int64_t original_length = 8192;
  /// A pair that turns less often than this in the original length is slowed by the whole factor.
  double low_turns = 1;
  /// One that turns more often than this is left as it is.
  double high_turns = 4;
};

/// The same fields, for YaRN (Peng et al., arXiv 2309.00071).
struct yarn_scaling {
  double factor = 1;
  std::int64_t original_length = 0;
  double low_turns = 1;
  double high_turns = 32;
  /// The default is 1 + ln(factor) / 10.
  std::optional<double> amplitude = std::nullopt;
  /// Rounds the ends of the ramp outwards, to whole pairs.
  bool truncate = true;
};

/// How RoPE turns a head of width D. For a scaling of your own, change the fields.
struct rope {
  /// Radians for each position, for each of the D / 2 pairs.
  std::vector<double> frequencies;
  /// Multiplies the result.
  double amplitude = 1;

  GSHARD_FIELDS(frequencies, amplitude)

  /// base^(−2i / D).
  [[nodiscard]] static rope plain(std::int64_t width, double base = 10000);
  /// Position interpolation, which divides every frequency by `factor`.
  [[nodiscard]] static rope linear(std::int64_t width, double base, double factor);
  /// NTK-aware scaling, which raises the base until the lowest frequency is divided by `factor`.
  [[nodiscard]] static rope ntk(std::int64_t width, double base, double factor);
  [[nodiscard]] static rope llama3(std::int64_t width, double base, const llama3_scaling& scaling);
  [[nodiscard]] static rope yarn(std::int64_t width, double base, const yarn_scaling& scaling);
};

}  // namespace nn

namespace detail {

template <class A>
variable rotary_variable(const variable& x, const array& positions, const nn::rope& turns);

}  // namespace detail

namespace nn {

/// RoPE on queries or keys [B, T, H, D], with no communication: coordinates i and i + D/2 turn by the position times
/// their frequency. `positions` is replicated [T], or [B, T] with B split as in x or less. T may be 1, for tokens that
/// share a position.
template <tensor X, tensor Positions>
[[nodiscard]] X rotary(const X& x, const Positions& positions, const rope& turns) {
  using namespace detail;
  constexpr layout placed = layout_of<X>;
  constexpr layout given = layout_of<Positions>;
  constexpr bool fits = floating_element<element_of<X>> && placed.ndim() == 4 && placed.partial == 0 &&
                        placed[1].empty() && placed[3].empty() && same_mesh<X, Positions> &&
                        (given == layout::replicated(1) || (given.ndim() == 2 && leads(given, placed)));
  static_assert(fits,
                "nn::rotary: it takes floating-point [B, T, H, D] with only B and H split, and replicated positions "
                "[T], or [B, T] split as x is or less; cast or shard them");
  if constexpr (fits) {
    return access::make<X>(rotary_variable<accumulator_t<element_of<X>>>(
        access::get("nn::rotary", x), access::get("nn::rotary", cast<double>(positions)), turns));
  } else {
    return x;
  }
}

/// The same with `rope::plain(D, base)`.
template <tensor X, tensor Positions>
[[nodiscard]] X rotary(const X& x, const Positions& positions, double base = 10000) {
  return rotary(x, positions, rope::plain(x.shape()[X::ndim - 1], base));
}

}  // namespace nn

}  // namespace gshard
