#pragma once

// A bfloat16 weight cannot hold a small update. The optimizer keeps what rounding left out, and adds it back first.

#include "gshard/train/update_rule.hpp"

namespace gshard::detail {

/// A remainder that would change the rounded weight is from before the program replaced that weight.
struct add_remainder_op {
  GSHARD_FUNCTION float operator()(float rounded, float remainder) const {
    const float exact = rounded + remainder;
    return choose(widened(narrowed(exact)) == rounded, exact, rounded);
  }
};

struct remainder_op {
  GSHARD_FUNCTION float operator()(float exact) const { return exact - widened(narrowed(exact)); }
};

/// Calls update(a float copy of the weight to write to).
template <class = void>
void update_rounded_weight(variable& weight, state_tensor& kept, function_ref<void(const array&)> update) {
  const array exact = made_writable(access::held_by(optimizer_name, kept));
  map<float, bfloat16, float>(exact.space(), add_remainder_op{}, exact.data(), weight.data(), exact.data());
  update(exact);
  copy_converting(exact.space(), made_writable(weight).data(), exact.data());
  map<float, float>(exact.space(), remainder_op{}, exact.data(), exact.data());
}

}  // namespace gshard::detail
