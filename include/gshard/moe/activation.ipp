#pragma once

#include <array>
#include <cstddef>

#include "gshard/backend/strips.hpp"
#include "gshard/moe/activation.hpp"
#include "gshard/ops/impl/math_functors.hpp"

namespace gshard::detail {

/// hidden = f(input) · linear, as dense runs of one length. Any but `input` may be null, and is then left out.
template <class T>
struct activation_operands {
  const T* input;
  const T* linear;
  T* hidden;    // may be `input`
  T* gradient;  // by `hidden`, which is replaced by the one by `input`
  T* linear_gradient;
};

template <class Op, class Slope, class T>
struct activation_kernel {
  row_runs runs;
  activation_operands<T> x;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    for (index_t at = run.start; at < run.start + run.length; at += strip_length) {
      const index_t count = strip_count(run.start + run.length - at);
      const auto input = load_strip(x.input + at, count);
      const auto activated = apply_to_strips(Op{}, input);
      const auto times_linear = [&](const auto& values) {
        return x.linear == nullptr ? values : apply_to_strips(multiply_op{}, values, load_strip(x.linear + at, count));
      };
      if (x.hidden != nullptr) store_strip(times_linear(activated), x.hidden + at, count);
      if (x.gradient == nullptr) continue;
      const auto gradient = load_strip(x.gradient + at, count);
      if (x.linear != nullptr) {
        store_strip(apply_to_strips(multiply_op{}, gradient, activated), x.linear_gradient + at, count);
      }
      store_strip(apply_to_strips(Slope{}, times_linear(gradient), input), x.gradient + at, count);
    }
  }
};

template <class T>
void activate(executor& space, activation kind, index_t size, const std::array<std::byte*, 5>& data) {
  const activation_operands<T> operands{as<T>(data[0]), as<T>(data[1]), as<T>(data[2]), as<T>(data[3]), as<T>(data[4])};
  const row_runs runs = strip_runs(1, size);
  const auto run = [&](const auto& kernel) { space.for_each(runs.size(), runs.cost(), kernel); };
  if (kind == activation::relu) run(activation_kernel<relu_op, relu_gradient, T>{runs, operands});
  if (kind == activation::gelu) run(activation_kernel<gelu_op, gelu_gradient, T>{runs, operands});
  if (kind == activation::swiglu) run(activation_kernel<silu_op, silu_gradient, T>{runs, operands});
}

}  // namespace gshard::detail
