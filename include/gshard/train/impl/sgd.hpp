#pragma once

#include "gshard/train/impl/update_rule.hpp"

namespace gshard::detail {

inline void check_rule(const sgd& rule) { check_option("momentum", rule.momentum, 1); }

inline weight_state start_state(const sgd& rule, const array& weight) {
  return rule.momentum == 0 ? weight_state{} : weight_state{{"momentum", zero_state(weight)}};
}

template <class A>
void apply_rule(const sgd& rule, const weight_update& u) {
  if (rule.momentum == 0) {
    return blend<A>(u.weight, 1, u.gradient, -u.learning_rate * u.gradient_scale, u.weight,
                    -u.learning_rate * u.weight_decay);
  }
  const array& velocity = writable_state(*u.state, "momentum");
  blend<A>(velocity, rule.momentum, u.gradient, u.gradient_scale, u.weight, u.weight_decay);
  blend<A>(u.weight, 1, velocity, -u.learning_rate, u.weight, 0);
}

}  // namespace gshard::detail
