#pragma once

// How an element-wise operation states its gradient.

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "gshard/backend/map.hpp"
#include "gshard/ops/elementwise_rule.hpp"
#include "gshard/sharding/spec.hpp"

namespace gshard::detail {

/// One operand's gradient is Op(the result's gradient, the values at `Reads`...). Each of those is an operand's
/// position, or the_result. Only what is read is kept, so the other buffers can still be donated.
template <class Op, int... Reads>
struct via {};

/// A `via` for each operand. An operation without this has no gradient.
template <class Op>
inline constexpr auto gradient_of = type_list<>{};

inline constexpr int most_elementwise_operands = 4;

/// A `via` for some types.
struct operand_gradient {
  bool exists = false;
  map_routine routine = nullptr;  // null if the result's gradient passes unchanged
  fixed_vector<int, most_elementwise_operands> reads;
};

/// An element-wise operation on some accumulator types.
struct elementwise_op {
  map_routine forward = nullptr;
  fixed_vector<operand_gradient, most_elementwise_operands> gradients;
};

template <class Out, class... In, class Op, int... Reads>
constexpr operand_gradient gradient_for(via<Op, Reads...> /*rule*/) {
  if constexpr (std::is_void_v<Op> || std::same_as<Op, identity_op>) {
    return {!std::is_void_v<Op>, nullptr, {}};
  } else {
    return {true,
            routine_of<Op, Out, Out, nth_type<static_cast<std::size_t>(Reads - the_result), Out, In...>...>,
            {Reads...}};
  }
}

template <class Out, class... In, class... Rules>
constexpr fixed_vector<operand_gradient, most_elementwise_operands> gradients_for(type_list<Rules...> /*rules*/) {
  if constexpr (std::floating_point<Out>) {
    return {gradient_for<Out, In...>(Rules{})...};
  } else {
    return {};
  }
}

}  // namespace gshard::detail
