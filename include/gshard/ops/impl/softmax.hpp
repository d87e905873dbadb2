#pragma once

#include <cmath>
#include <limits>

#include "gshard/ops/impl/math_functors.hpp"
#include "gshard/ops/impl/row_steps.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard::detail {

/// x less the row's maximum. An infinite maximum is left out, so that a row of -inf has a log-sum of -inf.
struct shift_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, A peak) const {
    return x - choose(std::abs(peak) < std::numeric_limits<A>::infinity(), peak, A{0});
  }
};

struct shifted_exp_op : pack_op {
  template <class A>
  GSHARD_FUNCTION pack<A> operator()(const pack<A>& x, const pack<A>& peak) const {
    return exp_op{}(apply_to_packs(shift_op{}, x, peak));
  }
};

/// x less the largest along the dimension. All else is made of these, so that a shared offset cannot round it away.
template <class T>
struct shifted_rows {
  using A = accumulator_t<T>;

  stored_rows<T> x;
  statistic_rows<A> peaks;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    return apply_to_packs(shift_op{}, x(row, column, count), peaks(row, column, count));
  }
};

template <class T>
struct exponential_rows {
  shifted_rows<T> shifted;

  GSHARD_FUNCTION pack<accumulator_t<T>> operator()(index_t row, index_t column, index_t count) const {
    return exp_op{}(shifted(row, column, count));
  }
};

struct log_if {
  bool is_wanted;

  template <class A>
  GSHARD_FUNCTION A operator()(A total) const {
    return is_wanted ? std::log(total) : total;
  }
};

struct unshift_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A log_total, A peak) const {
    return shift_op{}(log_total, -peak);
  }
};

template <class T>
array normalize_exponentials(const char* operation, array given, int dim, softmax_output output);

}  // namespace gshard::detail
