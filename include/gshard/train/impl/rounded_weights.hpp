#pragma once

// A weight of 16 bits cannot hold a small update. The optimizer keeps what rounding left out, and adds it back first.

#include "gshard/train/impl/update_rule.hpp"

namespace gshard::detail {

/// A remainder that would change the rounded weight is from before the program replaced that weight.
template <class T>
struct add_remainder_op {
  GSHARD_FUNCTION float operator()(float rounded, float remainder) const {
    const float exact = rounded + remainder;
    return choose(widened(convert<T>(exact)) == rounded, exact, rounded);
  }
};

template <class T>
struct remainder_op {
  GSHARD_FUNCTION float operator()(float exact) const { return exact - widened(convert<T>(exact)); }
};

/// Calls update(a float copy of the weight to write to).
template <class T>
void update_rounded_weight(variable& weight, state_tensor& kept, function_ref<void(const array&)> update) {
  const array exact = made_writable(access::held_by(optimizer_name, kept));
  map<float, float, float>(exact.space(), add_remainder_op<T>{}, exact.data(), weight.data(), exact.data());
  update(exact);
  copy_converting(exact.space(), made_writable(weight).data(), exact.data());
  map<float, float>(exact.space(), remainder_op<T>{}, exact.data(), exact.data());
}

}  // namespace gshard::detail
