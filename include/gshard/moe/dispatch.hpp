#pragma once

#include <memory>
#include <utility>

#include "gshard/backend/strips.hpp"
#include "gshard/moe/router_inputs.hpp"
#include "gshard/moe/tokens.hpp"

namespace gshard {
namespace detail {

/// A token's rows and their gates. Each of dispatch and combine is the other's gradient, so both take gates or none.
template <class F>
struct token_rows {
  row_runs runs;  // of tokens
  index_t k;
  index_t width;
  const index_t* places;
  const F* gates;

  token_rows(const itinerary& trip, index_t features, const F* gates_or_null)
      : runs(strip_runs(product(trip.places.local.shape, 0, 2), features)),
        k(trip.table->k()),
        width(features),
        places(trip.places.values<index_t>()),
        gates(gates_or_null) {}

  template <class A>
  [[nodiscard]] GSHARD_FUNCTION A gate(index_t assignment) const {
    return gates == nullptr ? A{1} : static_cast<A>(gates[assignment]);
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
      const auto gated = [gate = to.template gate<A>(assignment)](A value) { return gate * value; };
      for (index_t at = start; at < start + length; at += strip_length) {
        const index_t count = strip_count(start + length - at);
        store_strip(apply_to_strips(gated, load_strip(x + token * to.width + at, count)), rows + row * to.width + at,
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
        const auto add = [gate = from.template gate<A>(assignment)](A sum, A value) { return sum + gate * value; };
        total = apply_to_strips(add, total, load_strip(rows + row * from.width + at, count));
      }
      store_strip(total, out + token * from.width + at, count);
    }
  }
};

/// A work item takes every `parts`-th strip of an assignment's row, so that a GPU's threads read neighbours.
template <class T>
struct gate_gradient_kernel {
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

/// Calls use(the gates), or use(null).
template <class Use>
void with_gates(const slot_table& table, bool gated, const Use& use) {
  if (gated && table.gates.type == dtype::f64) return use(table.gates.values<const double>());
  use(gated ? table.gates.values<const float>() : nullptr);
}

/// Copies tokens [G, S, M] into rows, and sends those to their experts.
template <class T>
array to_experts(const char* operation, const array& x, const std::shared_ptr<const itinerary>& trip, bool gated) {
  const slot_table& table = *trip->table;
  array rows =
      uninitialized(operation, x.ranks, x.type, {{axis_list{}, x.placed[2]}, 0}, {trip->outgoing_rows, x.shape[2]});
  if (table.router.declined_use_slots || trip->padded) clear(x.space(), rows.data());
  box mine = x.local;
  mine.set(0, {table.slots.local.offset[0], table.slots.local.shape[0]});
  with_gates(table, gated, [&]<class F>(const F* gates) {
    const token_rows<F> to(*trip, mine.shape[2], gates);
    x.space().for_each(to.runs.size(), to.runs.cost() * to.k,
                       dispatch_kernel<T, F>{to, as<T>(x.data(mine).data), rows.values<T>()});
  });
  array arrived = travel(operation, std::move(rows), *trip, true);
  arrived.origin = trip;
  return arrived;
}

/// Sums each token's rows, which have come back. Replicas of the groups hold addends, which are accumulators.
template <class T>
array to_tokens(const char* operation, const array& rows, const itinerary& trip, bool gated) {
  const slot_table& table = *trip.table;
  const layout placed{{table.slots.placed[0], axis_list{}, rows.placed[1]}, rows.placed.partial | trip.replicas};
  const auto summed_as = [&]<class Out>(Out /*type*/) {
    array result =
        uninitialized(operation, rows.ranks, dtype_of<Out>, placed, with_size(table.slots.shape, 2, rows.shape[1]));
    with_gates(table, gated, [&]<class F>(const F* gates) {
      const token_rows<F> from(trip, rows.local.shape[1], gates);
      rows.space().for_each(from.runs.size(), from.runs.cost() * from.k,
                            combine_kernel<T, F, Out>{from, rows.values<T>(), result.values<Out>()});
    });
    return result;
  };
  return rows.ranks->spans_ranks(placed.partial) ? summed_as(accumulator_t<T>{}) : summed_as(T{});
}

template <class T>
array gate_gradient(const char* operation, const array& dy, const array& rows, const itinerary& trip) {
  using A = accumulator_t<T>;
  constexpr index_t parts = gate_gradient_kernel<T>::parts;
  array result = uninitialized(operation, dy.ranks, dtype_of<A>,
                               {trip.places.placed.splits, rows.placed.used_axes() | trip.replicas}, trip.places.shape);
  const index_t width = rows.local.shape[1];
  const scratch totals(dy.space(), operation, dtype_of<A>, {result.local.size(), parts});
  dy.space().for_each(totals.data.size(), width,
                      gate_gradient_kernel<T>{trip.places.values<index_t>(), trip.table->k(), width, dy.values<T>(),
                                              rows.values<T>(), as<A>(totals.data.data)});
  fold<add_op>(dy.space(), {result.local.size(), parts, 1}, as<A>(totals.data.data), result.values<A>());
  return result;
}

template <class T>
variable dispatch_rows(const variable& x, const std::shared_ptr<const slot_table>& table, axis_list experts) {
  static constexpr const char* operation = "moe::dispatch";
  const operation_span span(x, operation);
  const array& slots = table->slots;
  check_same_mesh(operation, x, slots);
  if (with_size(x.shape, 2, table->k()) != slots.shape) {
    fail(error_kind::shape, operation, ": the input is ", x.shape, ", but the routing is for ", slots.shape[0],
         " groups of ", table->tokens(), " tokens");
  }
  const std::shared_ptr<const itinerary> trip = plan_trip(table, experts);
  array rows = to_experts<T>(operation, gathered_groups(operation, x, trip->gathered), trip, false);
  return recorded(std::move(rows), {source_of(x)}, [trip](pullback& back) {
    back.give(0, to_tokens<T>(operation, travel(operation, back.take(), *trip, false), *trip, false));
  });
}
GSHARD_DETAIL_COMPILED_FLOATS(dispatch_rows)

template <class T>
variable combine_rows(variable outputs, const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "moe::combine";
  const operation_span span(outputs, operation);
  const auto trip = std::static_pointer_cast<const itinerary>(outputs.origin);
  if (trip->route != table) {
    fail(error_kind::invalid_argument, operation, ": the tokens were dispatched by a different routing");
  }
  const std::array sources{source_of(outputs), source_of(table->gates)};
  const array rows = travel(operation, std::move(outputs), *trip, false);
  const layout placed{{table->slots.placed[0], axis_list{}, rows.placed[1]}, rows.placed.partial};
  array total = reshard(operation, to_tokens<T>(operation, rows, *trip, true), placed);
  return recorded(converted(operation, std::move(total), dtype_of<T>), sources,
                  [trip, kept = sources[1] ? rows : array{}](pullback& back) mutable {
                    const array dy = gathered_groups(operation, back.take(), trip->gathered);
                    if (back.wants(1)) back.give(1, gate_gradient<T>(operation, dy, std::exchange(kept, {}), *trip));
                    if (back.wants(0)) back.give(0, to_experts<T>(operation, dy, trip, true));
                  });
}
GSHARD_DETAIL_COMPILED_FLOATS(combine_rows)

}  // namespace detail

namespace moe {

/// Sends the tokens x [G, S, M] to their experts, which `Experts` splits. Along axes that split both groups and
/// experts it costs two all-to-alls, of counts and of rows; only slots in use are sent. On a GPU a capacity below
/// S sends every slot and no counts, so that the host need not wait. Tokens that have more experts and slots than those
/// axes have ranks are all-gathered instead, with their routing, and `combine` then reduce-scatters. M may be split by
/// other axes.
template <class Experts, tensor X, class L, class Mesh, class Groups>
[[nodiscard]] auto dispatch(const X& x, const routing<L, Mesh, Groups>& route) {
  using namespace detail;
  using T = element_of<X>;
  constexpr layout placed = layout_of<X>;
  constexpr bool fits = std::same_as<mesh_of<X>, Mesh> && placed.ndim() == 3 && placed.partial == 0 &&
                        placed[1].empty() && spec_layout<Mesh, spec<Groups>>[0].starts_with(placed[0]);
  static_assert(floating_element<T>, "moe::dispatch: the tokens are not floating-point; cast them");
  static_assert(fits,
                "moe::dispatch: the input must be [G, S, M], with G split as the logits were, S whole and nothing "
                "partial; shard it so");
  using result = tokens<T, Mesh, Groups, Experts, spec<whole, split_for<Mesh, fits ? placed[2].code : 0>>>;
  if constexpr (floating_element<T>) {
    return access::make<result>(dispatch_rows<T>(access::get("moe::dispatch", x), routing_access::table_of(route),
                                                 spec_layout<Mesh, spec<Experts>>[0]));
  } else {
    return result{};
  }
}

/// Brings the experts' outputs back by one all-to-all, and sums each token's by its gates into [G, S, M]. A dropped
/// token is zero. Axes that split the experts but not the groups cost an all-reduce. A partial stays partial.
template <class T, class Mesh, class Groups, class Experts, class Spec, class Routing>
[[nodiscard]] auto combine(tokens<T, Mesh, Groups, Experts, Spec> outputs, const Routing& route) {
  using namespace detail;
  static_assert(floating_element<T>, "moe::combine: the tokens are not floating-point; cast them");
  constexpr layout rows = spec_layout<Mesh, Spec>;
  constexpr axis_list groups = spec_layout<Mesh, spec<Groups>>[0];
  constexpr layout placed{{groups, axis_list{}, rows[1].without(groups.set())}, rows.partial & ~groups.set()};
  return access::make<tensor_for<T, Mesh, placed>>(combine_rows<std::conditional_t<floating_element<T>, T, float>>(
      access::take("moe::combine", outputs), routing_access::table_of(route)));
}

}  // namespace moe
}  // namespace gshard
