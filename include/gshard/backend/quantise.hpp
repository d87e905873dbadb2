#pragma once

// Chooses the codes of a block of weights. Each lane is a column of its own, so a result never depends on which
// columns are beside it.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/backend/panel_layout.hpp"

namespace gshard::detail {

class block_quantiser {
 public:
  using floats = pack<float>;
  using numbers = pack<std::int32_t>;

  static constexpr std::size_t most_depth = 64;

  std::array<floats, most_depth> values;
  std::size_t count = 0;

  floats scale;
  floats zero;  // the code that stands for 0

  /// A NaN or an infinity makes the scale NaN, so that products show it.
  GSHARD_FUNCTION void fit(packing format) {
    floats least = uniform_pack(0.0F);
    floats most = least;
    floats poison = least;
    for (std::size_t k = 0; k < count; ++k) {
      least = apply_to_packs([](float a, float x) { return x < a ? x : a; }, least, values[k]);
      most = apply_to_packs([](float a, float x) { return x > a ? x : a; }, most, values[k]);
      poison = apply_to_packs([](float a, float x) { return a + x * 0; }, poison, values[k]);
    }
    if (format == packing::int8) {
      // A little more than is needed, which rounding the scale may take away again.
      scale = apply_to_packs([](float low, float high) { return (high > -low ? high : -low) * (1.0F / 126.75F); },
                             least, most);
      zero = uniform_pack(128.0F);
    } else {
      fit_four_bits(least, most);
    }
    scale = apply_to_packs([](float s, float bad) { return float{bfloat16(s + bad)}; }, scale, poison);
    inverse_ = apply_to_packs(reciprocal{}, scale);
    highest_ = format == packing::int8 ? 255 : 15;
  }

  /// Past the block's end, the code for 0.
  [[nodiscard]] GSHARD_FUNCTION numbers codes(std::size_t k) const {
    return apply_to_packs(
        [highest = highest_](float x, float inverse, float z) { return nearest(x * inverse + z, highest); },
        k < count ? values[k] : uniform_pack(0.0F), inverse_, zero);
  }

 private:
  struct reciprocal {
    GSHARD_FUNCTION float operator()(float x) const { return 1 / (x > 0x1p-126F ? x : 0x1p-126F); }
  };

  /// From 0 to `highest`. Compilers vectorise no comparison of floats here, and a NaN must give some code.
  GSHARD_FUNCTION static std::int32_t nearest(float x, std::int32_t highest) {
    constexpr float rounds = 0x1.8p23F;  // a sum with it has a whole number in its low bits
    const auto whole = static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(x + rounds) - 0x4B400000U);
    const std::int32_t positive = whole > 0 ? whole : 0;
    return positive < highest ? positive : highest;
  }

  /// The values as about slope · code + offset, in steps of a fifteenth of their range.
  struct line {
    floats slope;
    floats offset;
    floats gain;  // how much of the values' variance it accounts for
  };

  /// Rounds the values to a grid that is finer by `stretch` and has `centre` in the middle of their range, and fits a
  /// line to those codes by least squares.
  [[nodiscard]] GSHARD_FUNCTION line fitted(const floats& per_step, const floats& middle, float stretch,
                                            float centre) const {
    const auto add_product = [](float sum, float a, float b) { return sum + a * b; };
    floats x = uniform_pack(0.0F);
    floats q = x;
    floats qq = x;
    floats qx = x;
    for (std::size_t k = 0; k < count; ++k) {
      const floats steps = apply_to_packs(multiply_op{}, values[k], per_step);
      const floats code = apply_to_packs(
          [=](float s, float m) { return static_cast<float>(nearest((s - m) * stretch + centre, 15)); }, steps, middle);
      x = apply_to_packs(add_op{}, x, steps);
      q = apply_to_packs(add_op{}, q, code);
      qq = apply_to_packs(add_product, qq, code, code);
      qx = apply_to_packs(add_product, qx, code, steps);
    }
    line result;
    for (std::size_t i = 0; i < lanes; ++i) {
      const auto n = static_cast<float>(count);
      const float spread = n * qq[i] - q[i] * q[i];
      const float together = n * qx[i] - q[i] * x[i];
      result.slope[i] = together / (spread > 1 ? spread : 1);
      result.offset[i] = (x[i] - result.slope[i] * q[i]) / n;
      result.gain[i] = result.slope[i] * together;
    }
    return result;
  }

  /// The grid from the least value to the greatest stays, unless one that clips a little fits. Of those, the one with
  /// the least squared error wins.
  GSHARD_FUNCTION void fit_four_bits(const floats& least, const floats& most) {
    const floats step = apply_to_packs([](float low, float high) { return high / 15 - low / 15; }, least, most);
    const floats per_step = apply_to_packs(reciprocal{}, step);
    const floats lowest = apply_to_packs(multiply_op{}, least, per_step);
    const floats middle = apply_to_packs([](float low) { return low + 7.5F; }, lowest);
    line best{uniform_pack(1.0F), lowest, uniform_pack(0.0F)};
    for (int trial = 0; trial < 9; ++trial) {
      const int fineness = trial / 3;
      const line next = fitted(per_step, middle, 1.02F + 0.04F * static_cast<float>(fineness),
                               7.25F + 0.25F * static_cast<float>(trial % 3));
      for (std::size_t i = 0; i < lanes; ++i) {
        // The zero point must be within the codes.
        const bool is_better =
            next.gain[i] > best.gain[i] && next.offset[i] <= 0 && -next.offset[i] < 15.9F * next.slope[i];
        best.slope[i] = is_better ? next.slope[i] : best.slope[i];
        best.offset[i] = is_better ? next.offset[i] : best.offset[i];
        best.gain[i] = is_better ? next.gain[i] : best.gain[i];
      }
    }
    scale = apply_to_packs(multiply_op{}, best.slope, step);
    zero = apply_to_packs(
        [](float offset, float slope) { return static_cast<float>(nearest(-16 * offset / slope, 255)) / 16; },
        best.offset, best.slope);
  }

  floats inverse_;
  std::int32_t highest_ = 0;
};

}  // namespace gshard::detail
