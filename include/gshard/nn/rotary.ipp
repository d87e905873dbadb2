#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <memory>
#include <numbers>
#include <span>

#include "gshard/backend/map.hpp"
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

/// Each is [B or 1, T or 1, 1, D / 2].
template <class A>
struct turn_tables {
  scratch cosines;
  scratch sines;

  void fill(const char* operation, const array& positions, const nn::rope& turns) {
    executor& space = positions.space();
    const index_t pairs = std::ssize(turns.frequencies);
    const dims& held = positions.local.shape;
    cosines = scratch(space, operation, dtype_of<A>, {held.size() == 1 ? 1 : held[0], held.back(), 1, pairs});
    sines = scratch(space, operation, dtype_of<A>, cosines.data.shape);
    const buffer frequencies = space.upload(operation, std::span(turns.frequencies));
    constexpr index_t cost_of_a_sine = 16;
    space.for_each(cosines.data.size(), cost_of_a_sine,
                   turn_table_kernel<A>{positions.values<double>(), as<double>(frequencies.get()), pairs,
                                        turns.amplitude, as<A>(cosines.data.data), as<A>(sines.data.data)},
                   2 * cosines.data.bytes());
  }

  /// A direction of -1 turns back.
  void turn(const array& result, const array& x, A direction) const {
    const index_t half = x.shape[3] / 2;
    const auto half_of = [&](const array& from, index_t which) { return from.data().slice(3, which * half, half); };
    const dims shape = half_of(x, 0).shape;
    for (const index_t which : {0, 1}) {
      map<A, A, A, A, A>(x.space(), turn_op<A>{which == 0 ? -direction : direction}, half_of(result, which),
                         half_of(x, which), half_of(x, 1 - which), cosines.data.stretched(shape),
                         sines.data.stretched(shape));
    }
  }
};

template <class A>
variable rotary_variable(const variable& x, const array& positions, const nn::rope& turns) {
  constexpr const char* operation = "nn::rotary";
  const index_t pairs = std::ssize(turns.frequencies);
  if (x.shape[3] % 2 != 0) fail(error_kind::shape, operation, ": x is ", x.shape, ", but must have an even D");
  if (2 * pairs != x.shape[3])
    fail(error_kind::shape, operation, ": x is ", x.shape, ", but there are frequencies for a D of ", 2 * pairs);
  const auto tables = std::make_shared<turn_tables<A>>();
  const auto turn = [&](const kernel_call& call) {
    tables->fill(call.operation, call.inputs[1], turns);
    tables->turn(call.allocated(), call.inputs[0], 1);
  };
  const auto turn_back = [tables](const kernel_call& call) { tables->turn(call.allocated(), call.incoming[0], -1); };
  return run_operation(operation, rotary_signature(positions.shape.size()), std::array<variable, 2>{x, positions},
                       {turn, turn_back})
      .front();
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
