#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/math_functors.hpp"
#include "gshard/ops/impl/row_statistic.hpp"
#include "gshard/train/impl/update_rule.hpp"

namespace gshard::detail {

/// The largest dimension and the second largest, of which the later wins a tie.
inline std::optional<std::array<int, 2>> factored_dims(const adafactor& rule, const dims& shape) {
  if (shape.size() < 2) return std::nullopt;
  const auto largest_but = [&](int other) {
    int best = -1;
    for (int d = 0; d < shape.size(); ++d) {
      if (d != other && (best < 0 || shape[d] >= shape[best])) best = d;
    }
    return best;
  };
  const std::array both{largest_but(-1), largest_but(largest_but(-1))};
  return shape[both[1]] >= rule.min_size_to_factor ? std::optional(both) : std::nullopt;
}

inline constexpr std::array<const char*, 2> factor_names{"row_variance", "column_variance"};

template <class A>
struct clipped_rows {
  stored_rows<A> gradient;
  const step_verdict* verdict;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    return apply_to_packs([step = step_values<A>(*verdict)](A g) { return step.clipped(g); },
                          gradient(row, column, count));
  }
};

template <class A>
struct running_square_op {
  A per_value;

  GSHARD_FUNCTION A operator()(const step_values<A>& step, A mean, A squares, A /*unused*/) const {
    const A keep = step.factors[0];
    return keep * mean + (1 - keep) * (per_value * squares + static_cast<A>(1e-30));
  }
};

/// √(total / count / x), times one of the gradient's two scales.
template <class A>
struct inverse_root_op {
  A per_value;

  GSHARD_FUNCTION A operator()(A x, A total, double scale) const {
    return static_cast<A>(scale) * std::sqrt(total * per_value / x);
  }
};

struct triple_product_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A g, A row, A column) const {
    return g * row * column;
  }
};

struct step_size_op {
  double per_element;
  double clip_rms;
  bool scale_by_weight;

  GSHARD_FUNCTION double operator()(double update_squares, double weight_squares, double learning_rate) const {
    const double size = scale_by_weight ? maximum_op{}(std::sqrt(weight_squares * per_element), 1e-3) : 1;
    return learning_rate * size / maximum_op{}(1.0, std::sqrt(update_squares * per_element) / clip_rms);
  }
};

template <class A>
struct fixed_blend_op {
  blend_op<A> blend;

  GSHARD_FUNCTION A operator()(const step_values<A>& /*step*/, A x, A y, A z) const { return blend(x, y, z); }
};

/// One of a verdict's doubles, as an operand.
inline view verdict_field(const weight_update& u, std::size_t offset, const dims& shape) {
  auto* const start = reinterpret_cast<std::byte*>(u.verdict);
  return view::dense(start + offset, dtype::f64, {}).stretched(shape);
}

inline void check_rule(const adafactor& rule) {
  check_option("decay_rate", rule.decay_rate);
  check_option("momentum", rule.momentum, 1);
  if (!(rule.clip_rms > 0))
    fail(error_kind::invalid_argument, optimizer_name, ": clip_rms is ", rule.clip_rms, ", but must be positive");
}

inline weight_state start_state(const adafactor& rule, const array& weight) {
  weight_state state;
  if (const auto factored = factored_dims(rule, weight.shape)) {
    for (std::size_t i = 0; i < 2; ++i) {
      const int dim = (*factored)[i];
      state[factor_names[i]] = zero_state(weight, weight.placed.with_whole_dim(dim), with_size(weight.shape, dim, 1));
    }
  } else {
    state["variance"] = zero_state(weight);
  }
  if (rule.momentum > 0) state["momentum"] = zero_state(weight);
  return state;
}

/// The factor is what the running means keep of themselves.
inline step_schedule schedule_of(const adafactor& rule, std::int64_t updates) {
  return {rule.learning_rate(updates), {1 - std::pow(static_cast<double>(updates + 1), -rule.decay_rate), 0}};
}

/// The clipped gradient over the root of its running mean square.
template <class A>
array preconditioned(const adafactor& rule, const weight_update& u) {
  const array& g = u.gradient;
  const auto updated_mean = [&](const char* name, const array& squares, index_t count) {
    const array& mean = writable_state(*u.state, name);
    update_unless_skipped<A>(u, running_square_op<A>{1 / static_cast<A>(count)}, mean, squares, squares);
    return mean;
  };
  const auto inverse_root = [&](const array& x, const array& total, index_t count, std::size_t which) {
    array result = uninitialized_like(optimizer_name, x, x.type);
    map<A, A, A, double>(
        g.space(), inverse_root_op<A>{1 / static_cast<A>(count)}, result.data(), x.data(),
        total.data().stretched(x.local.shape),
        verdict_field(u, offsetof(step_verdict, gradient_scales) + which * sizeof(double), x.local.shape));
    return result;
  };
  const auto squares_in = [&](stored_rows<A> rows) { return squared_rows<clipped_rows<A>>{{rows, u.verdict}}; };
  const array one = constant(optimizer_name, g.ranks, A{1});
  array result = uninitialized_like(optimizer_name, g, g.type);
  std::array<array, 2> factors{one, one};
  if (const auto factored = factored_dims(rule, g.shape)) {
    for (std::size_t i = 0; i < 2; ++i) {
      const int dim = (*factored)[i];
      const auto squares = squares_in(rows_around(around_dim::of(g.local.shape, dim), g.values<const A>()));
      factors[i] = updated_mean(factor_names[i], sum_dimension<A>(optimizer_name, g, dim, squares), g.shape[dim]);
    }
    const int second = (*factored)[1];
    factors[0] =
        inverse_root(factors[0], row_statistic(optimizer_name, factors[0], second, reduce_op::sum), g.shape[second], 0);
  } else {
    write_rows(g.space(), 1, g.local.size(), squares_in({g.values<A>(), 0}), result.values<A>());
    factors[0] = inverse_root(updated_mean("variance", result, 1), one, 1, 0);
  }
  factors[1] = inverse_root(factors[1], one, 1, 1);
  map<A, A, A, A>(g.space(), triple_product_op{}, result.data(), g.data(), factors[0].data().stretched(g.local.shape),
                  factors[1].data().stretched(g.local.shape));
  return result;
}

template <class A>
void apply_rule(const adafactor& rule, const weight_update& u) {
  const array& w = u.weight;
  array step = preconditioned<A>(rule, u);
  array squares = uninitialized(optimizer_name, w.ranks, dtype::f64, layout::replicated(1), {2});
  sum_squares(w.space(), w.local.size(), step.values<const A>(), squares.values<double>());
  sum_squares(w.space(), w.local.size(), w.values<const A>(), squares.values<double>() + 1);
  squares = all_reduced(optimizer_name, std::move(squares), w.placed.split_axes(), reduce_op::sum);
  const array size = uninitialized(optimizer_name, w.ranks, w.type, {}, {});
  const auto scalar = [&](index_t i) { return view::dense(squares.data().slice(0, i, 1).data, dtype::f64, {}); };
  map<A, double, double, double>(
      w.space(), step_size_op{1 / static_cast<double>(product(w.shape)), rule.clip_rms, rule.scale_by_weight},
      size.data(), scalar(0), scalar(1),
      verdict_field(u, offsetof(step_verdict, schedule) + offsetof(step_schedule, learning_rate), {}));
  step = map_arrays<multiply_op, A, A, A>(optimizer_name, w.placed, {std::move(step), size});
  if (rule.momentum > 0) {
    const array& average = writable_state(*u.state, "momentum");
    const blend_op<A> decay{static_cast<A>(rule.momentum), static_cast<A>(1 - rule.momentum), 0};
    update_unless_skipped<A>(u, fixed_blend_op<A>{decay}, average, step, step);
    step = average;
  }
  update_unless_skipped<A>(u, fixed_blend_op<A>{{1, -1, static_cast<A>(-u.weight_decay)}}, w, step, w);
}

}  // namespace gshard::detail
