#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <functional>
#include <numbers>
#include <utility>

#include "gshard/base/error.hpp"

namespace gshard {

/// A learning rate: a number, or any function of the number of updates made so far.
class schedule {
 public:
  schedule(double rate) : rate_([rate](std::int64_t /*step*/) { return rate; }) {}

  template <std::invocable<std::int64_t> F>
    requires(!std::same_as<F, schedule>)
  schedule(F rate) : rate_(std::move(rate)) {}

  double operator()(std::int64_t step) const { return rate_(step); }

 private:
  std::function<double(std::int64_t)> rate_;
};

namespace detail {

/// How far `step` is from `start` to `stop`, within 0 and 1.
constexpr double progress(std::int64_t step, std::int64_t start, std::int64_t stop) {
  return step >= stop ? 1
                      : static_cast<double>(std::max(step, start) - start) /
                            static_cast<double>(std::max<std::int64_t>(stop - start, 1));
}

void check_length(const char* name, std::int64_t warmup, std::int64_t steps);

}  // namespace detail

/// Each of these rises in a line from 0 to `peak` over the warm-up. This one then falls along a cosine, and stays at
/// `last` from step `steps`.
struct cosine_decay {
  double peak;
  std::int64_t warmup = 0;
  std::int64_t steps;
  double last = 0;

  double operator()(std::int64_t step) const {
    detail::check_length("cosine_decay", warmup, steps);
    if (step < warmup) return peak * detail::progress(step, 0, warmup);
    return std::lerp(last, peak, (1 + std::cos(std::numbers::pi * detail::progress(step, warmup, steps))) / 2);
  }
};

struct linear_decay {
  double peak;
  std::int64_t warmup = 0;
  std::int64_t steps;
  double last = 0;

  double operator()(std::int64_t step) const {
    detail::check_length("linear_decay", warmup, steps);
    return step < warmup ? peak * detail::progress(step, 0, warmup)
                         : std::lerp(peak, last, detail::progress(step, warmup, steps));
  }
};

/// peak · √(warmup / step) after the warm-up.
struct inverse_sqrt_decay {
  double peak;
  std::int64_t warmup = 0;

  double operator()(std::int64_t step) const {
    if (step < warmup) return peak * detail::progress(step, 0, warmup);
    return peak * std::sqrt(static_cast<double>(std::max<std::int64_t>(warmup, 1)) /
                            static_cast<double>(std::max<std::int64_t>(step, 1)));
  }
};

}  // namespace gshard
