#pragma once

#include <optional>

#include "gshard/ops/operators.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {

namespace detail {

using mask_drawer = function_ref<void(const array& kept, random::key key, float threshold)>;

/// A is the accumulator of x.
template <class A>
variable drop_variable(const char* operation, variable x, double rate, std::optional<random::key> key,
                       mask_drawer draw);

}  // namespace detail

namespace nn {

/// Zeroes each element whose value in random::uniform<float>(shape, key) is below `rate`, and divides the others by
/// 1 - rate. Without a key it changes nothing, as in evaluation.
template <tensor X>
[[nodiscard]] X dropout(X x, double rate, std::optional<random::key> key) {
  using namespace detail;
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, X>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("nn::dropout", rule);
  return access::make<X>(drop_variable<accumulator_t<floating_or_float<X>>>(
      "nn::dropout", access::take("nn::dropout", x), rate, key, &fill_at_least));
}

}  // namespace nn

}  // namespace gshard
