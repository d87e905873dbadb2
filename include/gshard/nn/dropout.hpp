#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "gshard/ops/operators.hpp"
#include "gshard/ops/random.hpp"

namespace gshard {
namespace detail {

struct drop_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, bool kept, A scale) const {
    return choose(kept, x * scale, A{0});
  }
};

template <>
inline constexpr auto gradient_of<drop_op> = type_list<via<drop_op, 1, 2>, via<void>, via<void>>{};

using mask_drawer = void (*)(const array& kept, random::key key, float threshold);

template <class T>
variable drop_variable(const char* operation, variable x, double rate, std::optional<random::key> key,
                       mask_drawer draw) {
  using A = accumulator_t<T>;
  const operation_span span(x, operation);
  if (rate < 0 || rate > 1 || std::isnan(rate)) {
    fail(error_kind::invalid_argument, operation, ": the rate is ", rate, ", but must be from 0 to 1");
  }
  if (!key || rate == 0) return x;
  const layout placed = x.placed;
  const std::array sources{source_of(x), value_id{}, value_id{}};
  const array kept = uninitialized_like(operation, x, dtype::boolean);
  draw(kept, *key, static_cast<float>(rate));
  const array scale = constant(operation, x.ranks, static_cast<A>(rate == 1 ? 0 : 1 / (1 - rate)));
  return map_variables<drop_op, T, T, bool, A>(operation, placed, {std::move(x), kept, scale}, sources);
}
GSHARD_DETAIL_COMPILED_FLOATS(drop_variable)

}  // namespace detail

namespace nn {

/// Zeroes each element whose value in random::uniform<float>(shape, key) is below `rate`, and divides the others by
/// 1 - rate. Without a key it changes nothing, as in evaluation.
template <tensor X>
[[nodiscard]] X dropout(X x, double rate, std::optional<random::key> key) {
  using namespace detail;
  constexpr auto rule = uniform_rule<domain::floating, linearity::none, X>;
  GSHARD_DETAIL_CHECK_ELEMENTWISE("nn::dropout", rule);
  return access::make<X>(
      drop_variable<floating_or_float<X>>("nn::dropout", access::take("nn::dropout", x), rate, key, fill_at_least<>));
}

}  // namespace nn
}  // namespace gshard
