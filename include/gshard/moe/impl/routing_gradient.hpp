#pragma once

// The gradient of the routing weights: from the experts' outputs, or without them from inside a block.

#include <memory>
#include <utility>

#include "gshard/backend/strips.hpp"
#include "gshard/backend/teams.hpp"
#include "gshard/moe/impl/expert_block.hpp"
#include "gshard/moe/impl/row_exchange.hpp"

namespace gshard::detail {

/// The dot product of each assignment's row and its token's gradient.
template <class T>
struct routing_weight_gradient_kernel {
  using A = accumulator_t<T>;

  const index_t* places;  // null if each item has a row of each array
  index_t k;
  index_t width;
  const T* dy;
  const T* rows;
  A* out;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    const index_t row = places == nullptr ? item : places[item];
    const A total = row < 0 ? 0 : team.combined(add_op{}, part_of(team, dy + item / k * width, rows + row * width));
    if (team.leads()) out[item] = total;
  }

  [[nodiscard]] GSHARD_FUNCTION A part_of(const row_team& team, const T* a, const T* b) const {
    const index_t whole_strips = width - width % strip_length;
    strip<A> totals{};
    for (index_t at = team.rank() * strip_length; at < whole_strips; at += team.size() * strip_length) {
      totals = apply_to_strips([](A sum, A x, A y) { return sum + x * y; }, totals, load_strip(a + at, strip_length),
                               load_strip(b + at, strip_length));
    }
    A total = fold_lanes(add_op{}, totals);
    for (index_t at = whole_strips + team.rank(); at < width; at += team.size())
      total += widened(a[at]) * widened(b[at]);
    return total;
  }
};

/// Fills `out` with so many dot products.
template <class T>
void dot_rows(executor& space, const routing_weight_gradient_kernel<T>& kernel, index_t count) {
  for_teams(space, count, kernel.width, kernel);
}

/// Room for it. Ranks that split the features, or hold addends of the outputs, hold addends of it.
inline array new_routing_gradient(const dispatch_plan& plan, dtype type, const layout& rows) {
  return uninitialized("moe::combine", plan.places.ranks, type,
                       {plan.places.placed.splits, rows.used_axes() | plan.replicas}, plan.places.shape);
}

template <class T>
array routing_weight_gradient(const array& dy, const array& rows, const dispatch_plan& plan) {
  using A = accumulator_t<T>;
  array result = new_routing_gradient(plan, dtype_of<A>, rows.placed);
  dot_rows<T>(dy.space(),
              {plan.places.values<index_t>(), plan.table->k(), rows.local.shape[1], dy.values<T>(), rows.values<T>(),
               result.values<A>()},
              result.local.size());
  return result;
}

/// Moves one number for each assignment to its outgoing row, or back. One that has no row gets 0.
template <class A>
struct per_row_kernel {
  const index_t* places;
  A* by_assignment;
  A* by_row;
  bool to_rows;

  GSHARD_FUNCTION void operator()(index_t at) const {
    if (!to_rows) by_assignment[at] = places[at] < 0 ? 0 : by_row[places[at]];
    if (to_rows && places[at] >= 0) by_row[places[at]] = by_assignment[at];
  }
};

template <class A>
void move_per_row(const dispatch_plan& plan, const array& by_assignment, const array& by_row, bool to_rows) {
  by_row.space().for_each(
      plan.places.local.size(), 1,
      per_row_kernel<A>{plan.places.values<index_t>(), by_assignment.values<A>(), by_row.values<A>(), to_rows});
}

/// The routing weight of each row at this rank's experts.
template <class A>
array weights_at_experts(const dispatch_plan& plan) {
  constexpr const char* operation = "moe::combine";
  array rows = zero_filled(operation, plan.places.ranks, dtype_of<A>, layout::replicated(2), {plan.outgoing_rows, 1});
  move_per_row<A>(plan, converted(operation, plan.table->weights, dtype_of<A>), rows, true);
  return exchange_rows(operation, std::move(rows), plan, true);
}

template <class T>
void weigh_rows(const row_weighing& weighing, interval rows, const array& dy, const array& hidden,
                const array& by_hidden) {
  using A = accumulator_t<T>;
  const auto part = [&](const array& x) { return x.data().slice(0, rows.offset - x.local.offset[0], rows.size); };
  if (rows.size == 0) return;
  executor& space = hidden.space();
  dot_rows<T>(space,
              {nullptr, 1, hidden.local.shape[1], as<T>(part(by_hidden).data), as<T>(part(hidden).data),
               as<A>(part(weighing.gradients).data)},
              rows.size);
  for (const array* gradient : {&by_hidden, &dy}) {
    if (!gradient->ranks) continue;
    const view own = part(*gradient);
    map<A, A, A>(space, multiply_op{}, own, own, part(weighing.weights).stretched(own.shape));
  }
}

}  // namespace gshard::detail
