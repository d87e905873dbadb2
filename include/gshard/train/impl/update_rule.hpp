#pragma once

// What the optimizer and its rules share. A rule has four functions: check_rule, start_state, schedule_of and
// apply_rule.

#include <cmath>
#include <cstdint>

#include "gshard/backend/map.hpp"
#include "gshard/train/impl/step_verdict.hpp"
#include "gshard/train/optimizer.hpp"

namespace gshard::detail {

/// The array, with memory that nothing else shares.
inline const array& made_writable(variable& x) {
  if (!x.can_donate()) x = writable(optimizer_name, x);
  return x;
}

inline const array& writable_state(weight_state& state, const char* name) {
  return made_writable(access::held_by(optimizer_name, state.at(name)));
}

inline state_tensor zero_state(const array& weight, const layout& placed, const dims& shape) {
  return state_tensor(zero_filled(optimizer_name, weight.ranks, accumulator_of(weight.type), placed, shape));
}

inline state_tensor zero_state(const array& weight) { return zero_state(weight, weight.placed, weight.shape); }

/// One weight's update. The arrays have one layout, and are both float or both double. The rule writes to the weight.
struct weight_update {
  array weight;
  array gradient;
  weight_state* state;
  step_verdict* verdict;  // on the device. If it says to skip, the weight and its state must stay as they are.
  double weight_decay;
};

template <class A, class Op>
struct update_kernel {
  row_runs runs;
  const step_verdict* verdict;
  Op op;
  A* x;
  const A* y;
  const A* z;

  GSHARD_FUNCTION void operator()(index_t item) const {
    if (verdict->is_skipped) return;
    const auto apply = [own = op, step = step_values<A>(*verdict)](A a, A b, A c) { return own(step, a, b, c); };
    const auto [row, start, length] = runs.at(item);
    for (index_t at = start; at < start + length; at += pack_length) {
      const index_t count = pack_count(start + length - at);
      store(apply_to_packs(apply, load(x + at, count), load(y + at, count), load(z + at, count)), x + at, count);
    }
  }
};

/// x = op(the step's values, x, y, z), unless the step is skipped.
template <class A, class Op>
void update_unless_skipped(const weight_update& u, const Op& op, const array& x, const array& y, const array& z) {
  const row_runs runs(1, x.local.size());
  x.space().for_each(runs.size(), 2 * runs.cost(),
                     update_kernel<A, Op>{runs, u.verdict, op, x.values<A>(), y.values<A>(), z.values<A>()});
}

/// a · x + b · y + c · z.
template <class A>
struct blend_op {
  A a;
  A b;
  A c;

  GSHARD_FUNCTION A operator()(A x, A y, A z) const { return a * x + b * y + c * z; }
};

/// x = a · x + b · y + c · z.
template <class A>
void blend(const array& x, double a, const array& y, double b, const array& z, double c) {
  map<A, A, A, A>(x.space(), blend_op<A>{static_cast<A>(a), static_cast<A>(b), static_cast<A>(c)}, x.data(), x.data(),
                  y.data(), z.data());
}

/// The upper bound is not allowed.
inline void check_option(const char* name, double value, double bound = HUGE_VAL) {
  if (value >= 0 && value < bound) return;
  fail(error_kind::invalid_argument, optimizer_name, ": ", name, " is ", value, ", but must be at least 0 and ",
       std::isinf(bound) ? "finite" : text("below ", bound));
}

}  // namespace gshard::detail
