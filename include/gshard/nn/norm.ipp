#pragma once

#include <cmath>
#include <utility>

#include "gshard/core/reshard.hpp"
#include "gshard/nn/norm.hpp"
#include "gshard/ops/impl/row_steps.hpp"

namespace gshard::detail {

/// x less its row's mean, times its row's factor. Either may be absent, and with no factor it gives half. Halves cannot
/// overflow, and the mean is subtracted in two parts so that a large one costs no precision.
template <class T>
struct normalized_rows {
  using A = accumulator_t<T>;

  stored_rows<T> x;
  const double* means;
  A per_feature;
  const A* factors;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const double half_mean = means == nullptr ? 0 : means[row] / 2;
    const auto high = static_cast<A>(half_mean);
    const auto low = static_cast<A>(half_mean - high);
    const A factor = factors == nullptr ? 1 : 2 * factors[row];
    return apply_to_packs([=](A v) { return (v / 2 - high - low) * factor; }, x(row, column, count));
  }
};

template <class T>
struct norm_output_rows {
  using A = accumulator_t<T>;

  normalized_rows<T> unit;
  const A* scale;
  const A* bias;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    return apply_to_packs([](A v, A s, A b) { return v * s + b; }, unit(row, column, count),
                          load(scale + column, count),
                          bias == nullptr ? uniform_pack<A>(0) : load(bias + column, count));
  }
};

/// With g = dy · scale: factor · (g - mean(g) - unit · mean(g · unit)).
template <class T>
struct norm_gradient_rows {
  using A = accumulator_t<T>;

  normalized_rows<T> unit;
  multiplied_rows<stored_rows<T>, stored_rows<A>> g;
  const A* totals;
  const A* overlaps;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    const A mean = totals == nullptr ? 0 : totals[row] * unit.per_feature;
    const A overlap = overlaps[row] * unit.per_feature;
    const A factor = unit.factors[row];
    return apply_to_packs([=](A d, A v) { return factor * (d - mean - v * overlap); }, g(row, column, count),
                          unit(row, column, count));
  }
};

struct norm_factor_op {
  double per_feature;
  double epsilon;

  GSHARD_FUNCTION double operator()(double squares) const { return 1 / std::sqrt(squares * per_feature + epsilon); }
};

/// A norm's input and row statistics, which are all that its gradient needs.
template <class T>
class normalization {
 public:
  using A = accumulator_t<T>;

  normalization(const char* operation, array x, const array* scale, bool centred)
      : operation_(operation),
        x_(std::move(x)),
        last_(x_.shape.size() - 1),
        scale_(scale == nullptr ? ones() : per_feature(*scale)),
        means_(centred ? new_statistic(dtype::f64) : array{}),
        factors_(new_statistic(dtype_of<A>)) {}

  /// It fills the statistics too, which are summed in double.
  [[nodiscard]] array output(const array* bias, double epsilon) const {
    const array shift = bias == nullptr ? array{} : per_feature(*bias);
    array y = uninitialized_like(operation_, x_, x_.type);
    const double share = 1 / static_cast<double>(x_.shape[last_]);
    normalized_rows<T> halves = unit();
    halves.factors = nullptr;
    run_row_steps(operation_, x_, last_,
                  folding<add_op, double>(double_rows<stored_rows<T>>{rows_of<T>(x_)}, means_, scale_op{share}),
                  folding<add_op, double, A>(squared_rows<double_rows<normalized_rows<T>>>{{halves}}, factors_,
                                             norm_factor_op{4 * share, epsilon}),
                  writing<T>(norm_output_rows<T>{unit(), scale_.values<A>(), shift.values<A>()}, y));
    return y;
  }

  void operator()(pullback& back) const {
    const array dy = back.take();
    using weighted = multiplied_rows<stored_rows<T>, normalized_rows<T>>;
    if (back.wants(1)) back.give(1, column_sums(weighted{rows_of<T>(dy), unit()}));
    if (back.wants(2)) back.give(2, column_sums(rows_of<T>(dy)));
    if (!back.wants(0)) return;
    using scaled = multiplied_rows<stored_rows<T>, stored_rows<A>>;
    const scaled g{rows_of<T>(dy), {scale_.values<A>(), 0}};
    const array totals = means_.ranks ? new_statistic(dtype_of<A>) : array{};
    const array overlaps = new_statistic(dtype_of<A>);
    const array dx = dy.can_donate() ? dy : uninitialized_like(operation_, dy, dy.type);
    run_row_steps(operation_, x_, last_, folding<add_op, A>(g, totals),
                  folding<add_op, A>(multiplied_rows<scaled, normalized_rows<T>>{g, unit()}, overlaps),
                  writing<T>(norm_gradient_rows<T>{unit(), g, totals.values<A>(), overlaps.values<A>()}, dx));
    back.give(0, dx);
  }

 private:
  [[nodiscard]] normalized_rows<T> unit() const {
    return {rows_of<T>(x_), means_.values<double>(), 1 / static_cast<A>(x_.shape[last_]), factors_.values<A>()};
  }

  [[nodiscard]] array ones() const {
    array all = uninitialized(operation_, x_.ranks, dtype_of<A>, {{x_.placed[last_]}, 0}, {x_.shape[last_]});
    fill(all.space(), all.data(), A{1});
    return all;
  }

  [[nodiscard]] array per_feature(const array& weights) const {
    check_same_mesh(operation_, x_, weights);
    if (weights.shape[0] != x_.shape[last_]) {
      fail(error_kind::shape, operation_, ": the input is ", x_.shape, ", but the scale or bias is ", weights.shape);
    }
    return converted(operation_, reshard(operation_, weights, {{x_.placed[last_]}, 0}), dtype_of<A>);
  }

  [[nodiscard]] array new_statistic(dtype type) const { return statistic_like(operation_, x_, last_, type); }

  template <class Source>
  [[nodiscard]] array column_sums(const Source& source) const {
    const layout placed{{x_.placed[last_]}, x_.placed.without_dim(last_).split_axes() | x_.ragged.axes};
    array sums = uninitialized(operation_, x_.ranks, dtype_of<A>, placed, {x_.shape[last_]});
    fold_columns<add_op>(x_.space(), around_dim::of(x_.local.shape, 0, last_), source, sums.values<A>());
    return sums;
  }

  const char* operation_;
  array x_;
  int last_;
  array scale_;
  array means_;  // absent in an RMS norm
  array factors_;
};

template <class T>
variable norm_variable(const char* operation, const variable& x, const variable* scale, const variable* bias,
                       bool centred, double epsilon) {
  const operation_span span(x, operation);
  if (epsilon < 0 || std::isnan(epsilon))
    fail(error_kind::invalid_argument, operation, ": epsilon is ", epsilon, ", but must be at least 0");
  const normalization<T> norm(operation, x, scale, centred);
  const auto source_if = [](const variable* given) { return given == nullptr ? value_id{} : source_of(*given); };
  return recorded(norm.output(bias, epsilon), {source_of(x), source_if(scale), source_if(bias)}, norm);
}

}  // namespace gshard::detail
