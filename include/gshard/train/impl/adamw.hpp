#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "gshard/ops/impl/math_functors.hpp"
#include "gshard/train/impl/update_rule.hpp"

namespace gshard::detail {

template <class A>
struct adamw_kernel {
  /// x = keep · x + add · y.
  struct average {
    A keep;
    A add;

    GSHARD_FUNCTION A operator()(A x, A y) const { return keep * x + add * y; }
  };

  row_runs runs;
  const step_verdict* verdict;
  average first;
  average second;
  double weight_decay;
  A epsilon;
  const A* gradient;
  A* mean;
  A* variance;
  A* weight;

  GSHARD_FUNCTION void operator()(index_t item) const {
    if (verdict->is_skipped) return;
    const step_values<A> values(*verdict);
    const average last{static_cast<A>(1 - verdict->schedule.learning_rate * weight_decay), values.factors[0]};
    const A debias = values.factors[1];
    const auto [row, start, length] = runs.at(item);
    for (index_t at = start; at < start + length; at += pack_length) {
      const index_t count = pack_count(start + length - at);
      const pack<A> g = apply_to_packs([values](A raw) { return values.clipped(raw); }, load(gradient + at, count));
      const pack<A> m = apply_to_packs(first, load(mean + at, count), g);
      const pack<A> v = apply_to_packs(second, load(variance + at, count), apply_to_packs(square_op{}, g));
      const pack<A> step = apply_to_packs(
          [by = debias, least = epsilon](A top, A root) { return top / (root * by + least); }, m, fast_sqrt(v));
      store(m, mean + at, count);
      store(v, variance + at, count);
      store(apply_to_packs(last, load(weight + at, count), step), weight + at, count);
    }
  }
};

inline void check_rule(const adamw& rule) {
  check_option("beta1", rule.beta1, 1);
  check_option("beta2", rule.beta2, 1);
  check_option("epsilon", rule.epsilon);
}

inline weight_state start_state(const adamw& /*rule*/, const array& weight) {
  return {{"mean", zero_state(weight)}, {"variance", zero_state(weight)}};
}

/// The factors are the step's, and that of the second moment's root. Both correct for moments that start at 0.
inline step_schedule schedule_of(const adamw& rule, std::int64_t updates) {
  const auto seen = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(updates + 1)); };
  const double rate = rule.learning_rate(updates);
  return {rate, {-rate / seen(rule.beta1), 1 / std::sqrt(seen(rule.beta2))}};
}

template <class A>
void apply_rule(const adamw& rule, const weight_update& u) {
  const auto narrow = [](double x) { return static_cast<A>(x); };
  const row_runs runs(1, u.weight.local.size());
  u.weight.space().for_each(
      runs.size(), 4 * runs.cost(),
      adamw_kernel<A>{
          runs,
          u.verdict,
          {narrow(rule.beta1), narrow(1 - rule.beta1)},
          {narrow(rule.beta2), narrow(1 - rule.beta2)},
          u.weight_decay,
          std::max(narrow(rule.epsilon), std::numeric_limits<A>::min()),  // so that an idle weight is not 0 / 0
          u.gradient.values<A>(),
          writable_state(*u.state, "mean").values<A>(),
          writable_state(*u.state, "variance").values<A>(),
          u.weight.values<A>()});
}

}  // namespace gshard::detail
