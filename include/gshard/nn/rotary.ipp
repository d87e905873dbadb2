#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <span>

#include "gshard/backend/map.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/nn/rotary.hpp"

namespace gshard {

namespace detail {

inline void check_rope_number(const char* name, double value) {
  if (value > 0 && std::isfinite(value)) return;
  fail(error_kind::invalid_argument, "nn::rope: ", name, " is ", value, ", but must be positive and finite");
}

template <class Scaling>
void check_rope_scaling(const Scaling& scaling) {
  check_rope_number("the factor", scaling.factor);
  check_rope_number("original_length", static_cast<double>(scaling.original_length));
  check_rope_number("low_turns", scaling.low_turns);
  if (!(scaling.high_turns >= scaling.low_turns))
    fail(error_kind::invalid_argument, "nn::rope: high_turns must be at least low_turns");
}

/// From the frequency itself, at a share of 0, to the frequency over the factor, at 1.
inline double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

/// The angles are made in double, since a float would be off by a hundredth of a radian at 100,000 positions.
template <class A>
struct turn_table_kernel {
  const double* positions;
  const double* frequencies;
  index_t pairs;
  double amplitude;
  A* cosines;
  A* sines;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const double angle = positions[item / pairs] * frequencies[item % pairs];
    cosines[item] = static_cast<A>(amplitude * std::cos(angle));
    sines[item] = static_cast<A>(amplitude * std::sin(angle));
  }
};

template <class A>
struct turn_op {
  A direction;

  GSHARD_FUNCTION A operator()(A own, A other, A cosine, A sine) const {
    return own * cosine + direction * other * sine;
  }
};

/// The tables are [B or 1, T or 1, 1, D / 2]. A direction of -1 turns back.
template <class A>
array turned(const array& x, const scratch& cosines, const scratch& sines, A direction) {
  array result = uninitialized_like("nn::rotary", x, x.type);
  const index_t half = x.shape[3] / 2;
  const auto half_of = [&](const array& from, index_t which) { return from.data().slice(3, which * half, half); };
  const dims shape = half_of(x, 0).shape;
  for (const index_t which : {0, 1}) {
    map<A, A, A, A, A>(x.space(), turn_op<A>{which == 0 ? -direction : direction}, half_of(result, which),
                       half_of(x, which), half_of(x, 1 - which), cosines.data.stretched(shape),
                       sines.data.stretched(shape));
  }
  return result;
}

template <class A>
variable rotary_variable(const variable& x, const array& positions, const nn::rope& turns) {
  constexpr const char* operation = "nn::rotary";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, positions);
  const bool is_shared = positions.shape.size() == 1;
  const index_t count = positions.shape.back();
  if (x.shape[3] % 2 != 0 || (count != x.shape[1] && count != 1)) {
    fail(error_kind::shape, operation, ": x is ", x.shape, " and there are ", count,
         " positions, but it must be [B, T, H, D] with an even D, for T positions or one");
  }
  if (!is_shared && positions.shape[0] != x.shape[0])
    fail(error_kind::shape, operation, ": x is ", x.shape, ", but the positions are ", positions.shape);
  const index_t pairs = std::ssize(turns.frequencies);
  if (2 * pairs != x.shape[3])
    fail(error_kind::shape, operation, ": x is ", x.shape, ", but there are frequencies for a D of ", 2 * pairs);
  const array own = is_shared ? positions : reshard(operation, positions, {{x.placed[0], axis_list{}}, 0});
  const dims shape{is_shared ? 1 : own.local.shape[0], count, 1, pairs};
  const scratch cosines(x.space(), operation, dtype_of<A>, shape);
  const scratch sines(x.space(), operation, dtype_of<A>, shape);
  const buffer frequencies = x.space().upload(operation, std::span(turns.frequencies));
  constexpr index_t cost_of_a_sine = 16;
  x.space().for_each(cosines.data.size(), cost_of_a_sine,
                     turn_table_kernel<A>{own.values<double>(), as<double>(frequencies.get()), pairs, turns.amplitude,
                                          as<A>(cosines.data.data), as<A>(sines.data.data)},
                     2 * cosines.data.bytes());
  return recorded(turned<A>(x, cosines, sines, 1), {source_of(x)},
                  [cosines, sines](pullback& back) { back.give(0, turned<A>(back.take(), cosines, sines, -1)); });
}

}  // namespace detail

namespace nn {

GSHARD_DETAIL_INLINE rope rope::plain(std::int64_t width, double base) {
  detail::check_rope_number("the base", base);
  rope turns;
  for (std::int64_t i = 0; i < width / 2; ++i)
    turns.frequencies.push_back(std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(width)));
  return turns;
}

GSHARD_DETAIL_INLINE rope rope::linear(std::int64_t width, double base, double factor) {
  detail::check_rope_number("the factor", factor);
  rope turns = plain(width, base);
  for (double& frequency : turns.frequencies) frequency /= factor;
  return turns;
}

GSHARD_DETAIL_INLINE rope rope::ntk(std::int64_t width, double base, double factor) {
  detail::check_rope_number("the factor", factor);
  const auto depth = static_cast<double>(width);
  return plain(width, base * std::pow(factor, depth / std::max(depth - 2, 1.0)));
}

GSHARD_DETAIL_INLINE rope rope::llama3(std::int64_t width, double base, const llama3_scaling& scaling) {
  detail::check_rope_scaling(scaling);
  rope turns = plain(width, base);
  const double band = std::max(scaling.high_turns - scaling.low_turns, 1e-300);
  for (double& frequency : turns.frequencies) {
    const double revolutions = frequency * static_cast<double>(scaling.original_length) / (2 * std::numbers::pi);
    frequency = detail::slowed(frequency, scaling.factor, (scaling.high_turns - revolutions) / band);
  }
  return turns;
}

GSHARD_DETAIL_INLINE rope rope::yarn(std::int64_t width, double base, const yarn_scaling& scaling) {
  detail::check_rope_scaling(scaling);
  detail::check_rope_number("the base's logarithm", std::log(base));
  rope turns = plain(width, base);
  const auto pair_that_makes = [&](double revolutions) {
    const double inverse_frequency =
        static_cast<double>(scaling.original_length) / (2 * std::numbers::pi * revolutions);
    return static_cast<double>(width) / 2 * std::log(inverse_frequency) / std::log(base);
  };
  double first = pair_that_makes(scaling.high_turns);
  double last = pair_that_makes(scaling.low_turns);
  first = std::max(scaling.truncate ? std::floor(first) : first, 0.0);
  last = std::min(scaling.truncate ? std::ceil(last) : last, static_cast<double>(width - 1));
  for (double pair = 0; double& frequency : turns.frequencies)
    frequency = detail::slowed(frequency, scaling.factor, (pair++ - first) / (last == first ? 0.001 : last - first));
  turns.amplitude = scaling.amplitude.value_or(1 + std::log(std::max(scaling.factor, 1.0)) / 10);
  return turns;
}

}  // namespace nn

}  // namespace gshard
