#pragma once

#include <memory>

#include "gshard/moe/dense_routing.hpp"

namespace gshard::detail {

/// Finds an assignment in a dense [G, S, E, C] tensor.
struct dense_position {
  index_t k;
  index_t experts;
  index_t capacity;
  const index_t* choices;
  const index_t* slots;

  explicit dense_position(const slot_table& table)
      : k(table.k()),
        experts(table.router.experts),
        capacity(table.router.capacity),
        choices(table.router.choices.values<index_t>()),
        slots(table.slots.values<index_t>()) {}

  /// -1 if the token does not go.
  GSHARD_FUNCTION index_t operator()(index_t at) const {
    return slots[at] < 0 ? -1 : (at / k * experts + choices[at]) * capacity + slots[at];
  }
};

template <class T, class F>
struct dense_routing_kernel {
  dense_position position;
  const F* weights;  // null for a mask of ones
  T* out;

  GSHARD_FUNCTION void operator()(index_t at) const {
    if (position(at) >= 0) out[position(at)] = convert<T>(weights == nullptr ? F{1} : weights[at]);
  }
};

template <class T, class F>
struct sparse_gradient_kernel {
  dense_position position;
  const T* dense;
  F* weights;

  GSHARD_FUNCTION void operator()(index_t at) const {
    weights[at] = position(at) < 0 ? 0 : convert<F>(dense[position(at)]);
  }
};

template <class T, class F>
array dense_routing(const char* operation, const slot_table& table, bool weighted) {
  const operation_span span(table.slots, operation);
  array result = zero_filled(operation, table.slots.ranks, dtype_of<T>, table.slots.placed.with_last_dim({}),
                             {table.slots.shape[0], table.tokens(), table.router.experts, table.router.capacity});
  result.space().for_each(
      table.slots.local.size(), 1,
      dense_routing_kernel<T, F>{dense_position(table), weighted ? table.weights.values<F>() : nullptr,
                                 result.values<T>()});
  return result;
}

template <class T, class F>
variable dense_weights(const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "combine_weights";
  const operation_span span(table->slots, operation);

  const array result = dense_routing<T, F>(operation, *table, true);
  if constexpr (!floating_element<T>) {
    return result;
  } else {
    return recorded(result, {source_of(table->weights)}, [table](pullback& back) {
      const array dense = back.take();
      const array weights = uninitialized_like(operation, table->weights, dtype_of<F>);
      weights.space().for_each(
          weights.local.size(), 1,
          sparse_gradient_kernel<T, F>{dense_position(*table), dense.values<T>(), weights.values<F>()});
      back.give(0, weights);
    });
  }
}

}  // namespace gshard::detail
