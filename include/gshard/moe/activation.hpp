#pragma once

// The step between an expert's two products, and its gradient.

#include <cstdint>

#include "gshard/backend/strips.hpp"
#include "gshard/ops/math.hpp"

namespace gshard::detail {

enum class activation : std::uint8_t { relu, gelu, swiglu };

/// hidden = f(opening) · linear, as dense runs of one length. Any but `opening` may be null, and is then left out.
template <class T>
struct activation_operands {
  const T* opening;
  const T* linear;
  T* hidden;    // may be `opening`
  T* gradient;  // by `hidden`, which is replaced by the one by `opening`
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
      const auto opening = load_strip(x.opening + at, count);
      const auto opened = apply_to_strips(Op{}, opening);
      const auto times_linear = [&](const auto& values) {
        return x.linear == nullptr ? values : apply_to_strips(multiply_op{}, values, load_strip(x.linear + at, count));
      };
      if (x.hidden != nullptr) store_strip(times_linear(opened), x.hidden + at, count);
      if (x.gradient == nullptr) continue;
      const auto gradient = load_strip(x.gradient + at, count);
      if (x.linear != nullptr) {
        store_strip(apply_to_strips(multiply_op{}, gradient, opened), x.linear_gradient + at, count);
      }
      store_strip(apply_to_strips(Slope{}, times_linear(gradient), opening), x.gradient + at, count);
    }
  }
};

template <class T>
void activate(executor& space, activation kind, index_t size, const activation_operands<T>& operands) {
  const row_runs runs = strip_runs(1, size);
  const auto run = [&](const auto& kernel) { space.for_each(runs.size(), runs.cost(), kernel); };
  if (kind == activation::relu) run(activation_kernel<relu_op, relu_gradient, T>{runs, operands});
  if (kind == activation::gelu) run(activation_kernel<gelu_op, gelu_gradient, T>{runs, operands});
  if (kind == activation::swiglu) run(activation_kernel<silu_op, silu_gradient, T>{runs, operands});
}

}  // namespace gshard::detail
