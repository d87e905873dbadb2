#pragma once

#include "gshard/train/impl/update_rule.hpp"

namespace gshard::detail {

inline void check_rule(const sgd& rule) { check_option("momentum", rule.momentum, 1); }

inline weight_state start_state(const sgd& rule, const array& weight) {
  return rule.momentum == 0 ? weight_state{} : weight_state{{"momentum", zero_state(weight)}};
}

inline step_schedule schedule_of(const sgd& rule, std::int64_t updates) { return {rule.learning_rate(updates), {}}; }

template <class A>
struct velocity_op {
  A momentum;
  A decay;

  GSHARD_FUNCTION A operator()(const step_values<A>& step, A velocity, A gradient, A weight) const {
    return momentum * velocity + step.clipped(gradient) + decay * weight;
  }
};

/// With no momentum, the direction is the gradient itself.
template <class A, bool HasMomentum>
struct descent_op {
  A decay;

  GSHARD_FUNCTION A operator()(const step_values<A>& step, A weight, A direction, A /*unused*/) const {
    return weight - step.learning_rate * (HasMomentum ? direction : step.clipped(direction) + decay * weight);
  }
};

template <class A>
void apply_rule(const sgd& rule, const weight_update& u) {
  const auto decay = static_cast<A>(u.weight_decay);
  if (rule.momentum == 0)
    return update_unless_skipped<A>(u, descent_op<A, false>{decay}, u.weight, u.gradient, u.gradient);
  const array& velocity = writable_state(*u.state, "momentum");
  update_unless_skipped<A>(u, velocity_op<A>{static_cast<A>(rule.momentum), decay}, velocity, u.gradient, u.weight);
  update_unless_skipped<A>(u, descent_op<A, true>{0}, u.weight, velocity, velocity);
}

}  // namespace gshard::detail
