#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "gshard/nn/dropout.hpp"
#include "gshard/ops/impl/elementwise_of.hpp"
#include "gshard/ops/impl/operator_functors.hpp"

namespace gshard::detail {

struct drop_op {
  template <class A>
  GSHARD_FUNCTION A operator()(A x, bool kept, A scale) const {
    return choose(kept, x * scale, A{0});
  }
};

template <>
inline constexpr auto gradient_of<drop_op> = type_list<via<drop_op, 1, 2>, via<void>, via<void>>{};

template <class A>
variable drop_variable(const char* operation, variable x, double rate, std::optional<random::key> key,
                       mask_drawer draw) {
  const operation_span span(x, operation);
  if (rate < 0 || rate > 1 || std::isnan(rate)) {
    fail(error_kind::invalid_argument, operation, ": the rate is ", rate, ", but must be from 0 to 1");
  }
  if (!key || rate == 0) return x;
  const layout placed = x.placed;
  const dtype type = x.type;
  const array kept = uninitialized_like(operation, x, dtype::boolean);
  draw(kept, *key, static_cast<float>(rate));
  const array scale = constant(operation, x.ranks, static_cast<A>(rate == 1 ? 0 : 1 / (1 - rate)));
  std::array<variable, 3> operands{std::move(x), kept, scale};
  return map_variables(operation, elementwise_of<drop_op, A, A, bool, A>(), type, placed, operands);
}

}  // namespace gshard::detail
