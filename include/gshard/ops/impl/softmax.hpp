#pragma once

#include <cmath>
#include <limits>

#include "gshard/backend/rows.hpp"
#include "gshard/ops/impl/math_functors.hpp"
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

/// exp(x - its row's shift).
template <class T>
struct exponential_rows {
  using A = accumulator_t<T>;

  stored_rows<T> x;
  const A* shifts;

  GSHARD_FUNCTION pack<A> operator()(index_t row, index_t column, index_t count) const {
    return shifted_exp_op{}(x(row, column, count), uniform_pack(shifts[row]));
  }
};

struct unshift_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A log_total, A peak) const {
    return shift_op{}(log_total, -peak);
  }
};

/// A is the accumulator of x.
template <class A>
array normalize_exponentials(const char* operation, array x, int dim, softmax_output output);

}  // namespace gshard::detail
