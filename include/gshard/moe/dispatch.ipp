#pragma once

#include <array>
#include <memory>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/backend/strips.hpp"
#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/impl/dispatch.hpp"

namespace gshard::detail {

/// A token's rows and their routing weights. Each of dispatch and combine is the other's gradient, so both take routing
/// weights or none.
template <class F>
struct token_rows {
  row_runs runs;  // of tokens
  index_t k;
  index_t width;
  const index_t* places;
  const F* weights;

  token_rows(const dispatch_plan& plan, index_t features, const F* weights_or_null)
      : runs(strip_runs(product(plan.places.local.shape, 0, 2), features)),
        k(plan.table->k()),
        width(features),
        places(plan.places.values<index_t>()),
        weights(weights_or_null) {}

  template <class A>
  [[nodiscard]] GSHARD_FUNCTION A weight(index_t assignment) const {
    return weights == nullptr ? A{1} : static_cast<A>(weights[assignment]);
  }
};

template <class T, class F>
struct dispatch_kernel {
  using A = accumulator_t<T>;

  token_rows<F> to;
  const T* x;
  T* rows;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [token, start, length] = to.runs.at(item);
    for (index_t assignment = token * to.k; assignment < (token + 1) * to.k; ++assignment) {
      const index_t row = to.places[assignment];
      if (row < 0) continue;
      const auto weighted = [weight = to.template weight<A>(assignment)](A value) { return weight * value; };
      for (index_t at = start; at < start + length; at += strip_length) {
        const index_t count = strip_count(start + length - at);
        store_strip(apply_to_strips(weighted, load_strip(x + token * to.width + at, count)), rows + row * to.width + at,
                    count);
      }
    }
  }
};

/// A token that goes nowhere reads no row, so it is zero whatever the rows hold.
template <class T, class F, class Out>
struct combine_kernel {
  using A = accumulator_t<T>;

  token_rows<F> from;
  const T* rows;
  Out* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [token, start, length] = from.runs.at(item);
    for (index_t at = start; at < start + length; at += strip_length) {
      const index_t count = strip_count(start + length - at);
      strip<A> total{};
      for (index_t assignment = token * from.k; assignment < (token + 1) * from.k; ++assignment) {
        const index_t row = from.places[assignment];
        if (row < 0) continue;
        const auto add = [weight = from.template weight<A>(assignment)](A sum, A value) {
          return sum + weight * value;
        };
        total = apply_to_strips(add, total, load_strip(rows + row * from.width + at, count));
      }
      store_strip(total, out + token * from.width + at, count);
    }
  }
};

/// A work item takes every `parts`-th strip of an assignment's row, so that a GPU's threads read neighbours.
template <class T>
struct routing_weight_gradient_kernel {
  using A = accumulator_t<T>;
  static constexpr index_t parts = on_gpu ? 32 : 1;

  const index_t* places;
  index_t k;
  index_t width;
  const T* dy;
  const T* rows;
  A* out;  // [assignments, parts]

  GSHARD_FUNCTION void operator()(index_t item) const {
    const index_t row = places[item / parts];
    out[item] = row < 0 ? 0 : part_of(item % parts, dy + item / parts / k * width, rows + row * width);
  }

  [[nodiscard]] GSHARD_FUNCTION A part_of(index_t part, const T* a, const T* b) const {
    const index_t whole_strips = width - width % strip_length;
    strip<A> totals{};
    for (index_t at = part * strip_length; at < whole_strips; at += parts * strip_length) {
      totals = apply_to_strips([](A sum, A x, A y) { return sum + x * y; }, totals, load_strip(a + at, strip_length),
                               load_strip(b + at, strip_length));
    }
    A total = fold_lanes(add_op{}, totals);
    for (index_t at = whole_strips + part; at < width; at += parts) total += widened(a[at]) * widened(b[at]);
    return total;
  }
};

/// Calls use(the routing weights), or use(null).
template <class Use>
void with_routing_weights(const slot_table& table, bool weighted, const Use& use) {
  if (weighted && table.weights.type == dtype::f64) return use(table.weights.values<const double>());
  use(weighted ? table.weights.values<const float>() : nullptr);
}

template <class T>
array to_experts(const char* operation, const array& x, const std::shared_ptr<const dispatch_plan>& plan,
                 bool weighted) {
  const slot_table& table = *plan->table;
  array rows =
      uninitialized(operation, x.ranks, x.type, {{axis_list{}, x.placed[2]}, 0}, {plan->outgoing_rows, x.shape[2]});
  if (table.router.declined_use_slots || plan->padded) clear(x.space(), rows.data());
  box mine = x.local;
  mine.set(0, {table.slots.local.offset[0], table.slots.local.shape[0]});
  with_routing_weights(table, weighted, [&]<class F>(const F* weights) {
    const token_rows<F> to(*plan, mine.shape[2], weights);
    x.space().for_each(to.runs.size(), to.runs.cost() * to.k,
                       dispatch_kernel<T, F>{to, as<T>(x.data(mine).data), rows.values<T>()});
  });
  array arrived = exchange_rows(operation, std::move(rows), *plan, true);
  arrived.ragged = plan->ragged;
  return arrived;
}

/// Sums each token's rows, which have come back. Replicas of the groups hold addends, which are accumulators.
template <class T>
array to_tokens(const char* operation, const array& rows, const dispatch_plan& plan, bool weighted) {
  const slot_table& table = *plan.table;
  const layout placed{{table.slots.placed[0], axis_list{}, rows.placed[1]}, rows.placed.partial | plan.replicas};
  const auto summed_as = [&]<class Out>(Out /*type*/) {
    array result =
        uninitialized(operation, rows.ranks, dtype_of<Out>, placed, with_size(table.slots.shape, 2, rows.shape[1]));
    with_routing_weights(table, weighted, [&]<class F>(const F* weights) {
      const token_rows<F> from(plan, rows.local.shape[1], weights);
      rows.space().for_each(from.runs.size(), from.runs.cost() * from.k,
                            combine_kernel<T, F, Out>{from, rows.values<T>(), result.values<Out>()});
    });
    return result;
  };
  return rows.ranks->spans_ranks(placed.partial) ? summed_as(accumulator_t<T>{}) : summed_as(T{});
}

template <class T>
array routing_weight_gradient(const char* operation, const array& dy, const array& rows, const dispatch_plan& plan) {
  using A = accumulator_t<T>;
  constexpr index_t parts = routing_weight_gradient_kernel<T>::parts;
  array result = uninitialized(operation, dy.ranks, dtype_of<A>,
                               {plan.places.placed.splits, rows.placed.used_axes() | plan.replicas}, plan.places.shape);
  const index_t width = rows.local.shape[1];
  const scratch totals(dy.space(), operation, dtype_of<A>, {result.local.size(), parts});
  dy.space().for_each(totals.data.size(), width,
                      routing_weight_gradient_kernel<T>{plan.places.values<index_t>(), plan.table->k(), width,
                                                        dy.values<T>(), rows.values<T>(), as<A>(totals.data.data)});
  fold<add_op>(dy.space(), {result.local.size(), parts, 1}, as<A>(totals.data.data), result.values<A>());
  return result;
}

template <class T>
dispatched_rows dispatch_rows(const variable& x, const std::shared_ptr<const slot_table>& table, axis_list experts) {
  static constexpr const char* operation = "moe::dispatch";
  const operation_span span(x, operation);
  const array& slots = table->slots;
  check_same_mesh(operation, x, slots);
  if (with_size(x.shape, 2, table->k()) != slots.shape) {
    fail(error_kind::shape, operation, ": the input is ", x.shape, ", but the routing is for ", slots.shape[0],
         " groups of ", table->tokens(), " tokens");
  }
  const std::shared_ptr<const dispatch_plan> plan = plan_dispatch(table, experts);
  array rows = to_experts<T>(operation, gathered_groups(operation, x, plan->gathered), plan, false);
  const auto rule = [plan](pullback& back) {
    back.give(0, to_tokens<T>(operation, exchange_rows(operation, back.take(), *plan, false), *plan, false));
  };
  return {recorded(std::move(rows), {source_of(x)}, rule), plan};
}

template <class T>
variable combine_rows(variable outputs, const std::shared_ptr<const dispatch_plan>& plan,
                      const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "moe::combine";
  const operation_span span(outputs, operation);

  if (plan->route != table) {
    fail(error_kind::invalid_argument, operation, ": the tokens were dispatched by a different routing");
  }
  const std::array sources{source_of(outputs), source_of(table->weights)};
  const array rows = exchange_rows(operation, std::move(outputs), *plan, false);
  const layout placed{{table->slots.placed[0], axis_list{}, rows.placed[1]}, rows.placed.partial};
  array total = reshard(operation, to_tokens<T>(operation, rows, *plan, true), placed);
  return recorded(converted(operation, std::move(total), dtype_of<T>), sources,
                  [plan, kept = sources[1] ? rows : array{}](pullback& back) mutable {
                    const array dy = gathered_groups(operation, back.take(), plan->gathered);
                    if (back.wants(1))
                      back.give(1, routing_weight_gradient<T>(operation, dy, std::exchange(kept, {}), *plan));
                    if (back.wants(0)) back.give(0, to_experts<T>(operation, dy, plan, true));
                  });
}

}  // namespace gshard::detail
