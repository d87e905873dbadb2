#pragma once

// How an element-wise operation states its gradient, and how it is recorded.

#include <array>
#include <cstddef>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/tape.hpp"
#include "gshard/ops/broadcast.hpp"
#include "gshard/sharding/plan.hpp"
#include "gshard/sharding/propagate.hpp"
#include "gshard/sharding/spec.hpp"

namespace gshard::detail {

/// One operand's gradient is Op(the result's gradient, the values at `Reads`...). Each of those is an operand's
/// position, or the_result. Only what is read is kept, so the other buffers can still be donated.
template <class Op, int... Reads>
struct via {
  static constexpr bool reads([[maybe_unused]] int position) { return ((Reads == position) || ...); }
};

/// A `via` for each operand. An operation without this has no gradient.
template <class Op>
inline constexpr auto gradient_of = type_list<>{};

/// Sums a gradient over the dimensions along which an operand of this form was stretched.
template <class T>
array unstretched(const char* operation, array gradient, const array& operand) {
  const int missing = gradient.shape.size() - operand.shape.size();
  dim_set summed = only(missing) - 1;
  for (int d = 0; d < operand.shape.size(); ++d) {
    if (operand.shape[d] != gradient.shape[missing + d]) summed |= only(missing + d);
  }
  if (summed == 0) return gradient;
  layout placed{{}, gradient.placed.used_axes()};
  for (int d = missing; d < gradient.shape.size(); ++d) {
    placed.splits.push_back(has(summed, d) ? axis_list{} : gradient.placed[d]);
  }
  placed.partial &= ~placed.split_axes();
  if (gradient.origin && !operand.origin) placed.partial |= gradient.origin->axes;
  array total = outline(operation, gradient.ranks, dtype_of<accumulator_t<T>>, placed, operand.shape);
  total.origin = operand.origin;
  total.storage = sum_dims<T>(gradient.space(), operation, gradient.data(), summed).owner;
  return total;
}
GSHARD_DETAIL_COMPILED_FLOATS(unstretched)

/// An operation's operands and then its result, with storage only where the gradient reads it.
template <class T, class... In>
struct kept_values {
  static constexpr std::size_t arity = sizeof...(In);

  const char* operation;
  std::array<array, arity + 1> values;

  template <int Position>
  static constexpr std::size_t place = Position == the_result ? arity : static_cast<std::size_t>(Position);

  template <class Op, int... Reads>
  void pull(pullback& back, std::size_t input, via<Op, Reads...> /*rule*/) const {
    if constexpr (!std::is_void_v<Op>) {
      if (!back.wants(input)) return;
      const bool is_last = !any_traced(back.inputs.subspan(input + 1));
      array gradient = is_last ? back.take() : back.incoming.front();
      if constexpr (!std::same_as<Op, identity_op>) {
        const layout placed{gradient.placed.splits, (axis_set{0} | ... | values[place<Reads>].placed.partial)};
        gradient = map_arrays<Op, T, T, nth_type<place<Reads>, In..., T>...>(
            operation, placed, {std::move(gradient), values[place<Reads>]...});
      }
      back.give(input, unstretched<T>(operation, std::move(gradient), values[input]));
    }
  }
};

template <class Op, class T, class... In, class... Rules>
variable map_and_record(const char* operation, const layout& placed, std::array<array, sizeof...(In)> operands,
                        std::span<const value_id> sources, type_list<Rules...> /*rules*/) {
  const auto is_read = [&](int position) {
    std::size_t input = 0;
    return ((static_cast<bool>(sources[input++]) && Rules::reads(position)) || ...);
  };
  kept_values<T, In...> kept{operation, {}};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    kept.values[i] = is_read(static_cast<int>(i)) ? operands[i] : form_of(operands[i]);
  }
  array result = map_arrays<Op, T, In...>(operation, placed, std::move(operands));
  if (is_read(the_result)) kept.values.back() = result;
  return recorded(std::move(result), sources, [kept = std::move(kept)](pullback& back) {
    std::size_t input = 0;
    (kept.pull(back, input++, Rules{}), ...);
  });
}

template <class Op, class Out, class... In>
variable map_variables(const char* operation, const layout& placed, std::array<array, sizeof...(In)> operands,
                       [[maybe_unused]] const std::array<value_id, sizeof...(In)>& sources) {
  if constexpr (floating_element<Out> && !std::same_as<decltype(gradient_of<Op>), const type_list<>>) {
    if (any_traced(sources)) {
      return map_and_record<Op, Out, In...>(operation, placed, std::move(operands), sources, gradient_of<Op>);
    }
  }
  return map_arrays<Op, Out, In...>(operation, placed, std::move(operands));
}

}  // namespace gshard::detail
