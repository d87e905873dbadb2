#pragma once

#include <array>
#include <memory>
#include <utility>

#include "gshard/backend/strips.hpp"
#include "gshard/backend/teams.hpp"
#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/impl/dispatch.hpp"
#include "gshard/moe/impl/token_rows.hpp"
#include "gshard/ops/impl/create.hpp"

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

/// An unused slot's result is not read, and its gradient is zero. But a row of zeros has no finite norm or logarithm,
/// and 0 · NaN would then reach the weights' gradients. So the slot holds positive features that differ.
template <class T>
struct stand_in_feature {
  GSHARD_FUNCTION T operator()(index_t feature) const {
    return convert<T>(static_cast<float>(16 + feature * 37 % 47) / 64);
  }
};

/// Fills the rows after those in use. There are usually none, so only a few teams look.
template <class T>
struct spare_rows_kernel {
  static constexpr index_t teams = 128;

  const index_t* first_spare;
  index_t count;
  interval features;
  bool stands_in;
  T* rows;

  GSHARD_FUNCTION void operator()(index_t item, const row_team& team) const {
    for (index_t row = *first_spare + item; row < count; row += teams) {
      for (index_t i = team.rank(); i < features.size; i += team.size())
        rows[row * features.size + i] = stands_in ? stand_in_feature<T>{}(features.offset + i) : convert<T>(0.0F);
    }
  }
};

/// Calls use(the routing weights), or use(null).
template <class Use>
void with_routing_weights(const slot_table& table, bool weighted, const Use& use) {
  if (weighted && table.weights.type == dtype::f64) return use(table.weights.values<const double>());
  use(weighted ? table.weights.values<const float>() : nullptr);
}

template <class T>
row_exchange to_experts(const char* operation, const array& x, const std::shared_ptr<const dispatch_plan>& plan,
                        row_content content) {
  const slot_table& table = *plan->table;
  array rows =
      uninitialized(operation, x.ranks, x.type, {{axis_list{}, x.placed[2]}, 0}, {plan->outgoing_rows, x.shape[2]});
  if (plan->has_unused_rows()) {
    content == row_content::tokens ? generate<T>(rows, dims{0, 1}, stand_in_feature<T>{})
                                   : clear(x.space(), rows.data());
  } else if (plan->counts_on_device()) {
    for_teams(x.space(), spare_rows_kernel<T>::teams, rows.local.shape[1],
              spare_rows_kernel<T>{plan->device_offsets.values<index_t>() + plan->experts.size + 1, plan->outgoing_rows,
                                   rows.local[1], content == row_content::tokens, rows.values<T>()});
  }
  box mine = x.local;
  mine.set(0, {table.slots.local.offset[0], table.slots.local.shape[0]});
  with_routing_weights(table, content == row_content::weighted, [&]<class F>(const F* weights) {
    const token_rows<F> to(*plan, mine.shape[2], weights);
    x.space().for_each(to.runs.size(), to.runs.cost() * to.k,
                       dispatch_kernel<T, F>{to, as<T>(x.data(mine).data), rows.values<T>()});
  });
  return start_to_experts(operation, std::move(rows), *plan);
}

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
dispatched_rows dispatch_rows(const variable& x, const std::shared_ptr<const slot_table>& table, axis_list experts) {
  static constexpr const char* operation = "moe::dispatch";
  const operation_span span(x, operation);
  const array& slots = table->slots;
  check_same_mesh(operation, x, slots);
  if (with_size(x.shape, 2, table->k()) != slots.shape) {
    fail(error_kind::shape, operation, ": the input is ", x.shape, ", but the routing is for ", slots.shape[0],
         " groups of ", table->tokens(), " tokens");
  }
  const std::shared_ptr<const dispatch_plan> plan =
      plan_dispatch(table, experts, x.type, x.shape[2] / x.ranks->mesh().size(x.placed[2].set()));
  array tokens = gathered_groups(operation, x, plan->gathered);
  const auto rule = [plan](pullback& back) {
    back.give(0, to_tokens<T>(operation, exchange_rows(operation, back.take(), *plan, false), *plan, false));
  };
  if (!keeps_rows_in_waves(*plan)) {
    row_exchange out = to_experts<T>(operation, tokens, plan, row_content::tokens);
    if (!plan->overlaps()) return {recorded(out.take(), {source_of(x)}, rule), plan};
    variable rows = recorded(form_of(out.rows()), {source_of(x)}, rule);
    const auto later = std::make_shared<travelling_dispatch>();
    later->rows = std::move(out);
    later->input = source_of(x);
    rows.later = later;
    return {std::move(rows), plan};
  }
  array form = outline(operation, x.ranks, x.type, {{axis_list{}, x.placed[2]}, 0}, {plan->outgoing_rows, x.shape[2]});
  form.ragged = plan->ragged;
  const auto later = std::make_shared<deferred_dispatch>();
  if (tokens.adopted) tokens = writable(operation, std::move(tokens));  // its owner may reuse it from here on
  later->x = {std::move(tokens), x.id};
  later->plan = plan;
  later->gather = to_experts<T>;
  variable rows = recorded(std::move(form), {source_of(x)}, rule);
  rows.later = later;
  return {std::move(rows), plan};
}

}  // namespace gshard::detail
