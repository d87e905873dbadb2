#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "gshard/base/tree.hpp"
#include "gshard/ops/operation.hpp"
#include "gshard/ops/operators.hpp"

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

/// "bth[d],bt->bth[d]", in which the positions may lack b, and may stretch.
constexpr operation_signature rotary_signature(int position_dims) {
  const labels heads{'b', 't', 'h', 'd'};
  return {{heads, position_dims == 1 ? labels{'t'} : labels{'b', 't'}}, {heads}, only_label('d'), only(0), only(1)};
}

template <class A>
variable rotary_variable(const variable& x, const array& positions, const nn::rope& turns);

}  // namespace detail

namespace nn {

/// RoPE on queries or keys [B, T, H, D], with no communication: coordinates i and i + D/2 turn by the position times
/// their frequency. D must be whole. `positions` is [T] or [B, T], and T may be 1, for tokens that share a position.
template <tensor X, tensor Positions>
[[nodiscard]] auto rotary(const X& x, const Positions& positions, const rope& turns) {
  using namespace detail;
  constexpr auto rule = rule_for<X, Positions>(rotary_signature(Positions::ndim));
  static_assert(floating_element<element_of<X>>, "nn::rotary: the elements are not floating-point; cast the tensor");
  GSHARD_DETAIL_CHECK_OPERATION("nn::rotary", rule);
  if constexpr (rule.valid() && floating_element<element_of<X>>) {
    return access::make<rebound<X, element_of<X>, rule.output(0)>>(rotary_variable<accumulator_t<element_of<X>>>(
        access::get("nn::rotary", x), access::get("nn::rotary", cast<double>(positions)), turns));
  } else {
    return x;
  }
}

/// The same with `rope::plain(D, base)`.
template <tensor X, tensor Positions>
[[nodiscard]] auto rotary(const X& x, const Positions& positions, double base = 10000) {
  return rotary(x, positions, rope::plain(x.shape()[X::ndim - 1], base));
}

}  // namespace nn

}  // namespace gshard
