#pragma once

#include <memory>
#include <utility>

#include "gshard/moe/routing.hpp"
#include "gshard/moe/tokens.hpp"

namespace gshard {
namespace detail {

/// Each of dispatch and combine is the other's gradient, so both kernels take gates or none.
template <class T, class F>
struct dispatch_kernel {
  using A = accumulator_t<T>;

  row_runs runs;  // of assignments
  row_finder row_of;
  index_t k;
  index_t width;
  const F* gates;
  const T* x;
  T* rows;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [assignment, start, length] = runs.at(item);
    const index_t row = row_of(assignment);
    if (row < 0) return;
    const T* token = x + assignment / k * width + start;
    const pack<A> gate = uniform_pack(gates == nullptr ? A{1} : static_cast<A>(gates[assignment]));
    for (index_t at = 0; at < length; at += pack_length) {
      const index_t count = pack_count(length - at);
      store(apply_to_packs(multiply_op{}, gate, load(token + at, count)), rows + row * width + start + at, count);
    }
  }
};

/// A token that goes nowhere reads no row, so it is zero whatever the rows hold.
template <class T, class F>
struct combine_kernel {
  using A = accumulator_t<T>;

  row_runs runs;  // of tokens
  row_finder row_of;
  index_t k;
  index_t width;
  const F* gates;
  const T* rows;
  A* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [token, start, length] = runs.at(item);
    A* total = out + token * width + start;
    for (index_t i = 0; i < length; ++i) total[i] = 0;
    for (index_t assignment = token * k; assignment < (token + 1) * k; ++assignment) {
      const index_t row = row_of(assignment);
      if (row < 0) continue;
      const A gate = gates == nullptr ? A{1} : static_cast<A>(gates[assignment]);
      const auto add = [gate](A sum, A value) { return sum + gate * value; };
      for (index_t at = 0; at < length; at += pack_length) {
        const index_t count = pack_count(length - at);
        store(apply_to_packs(add, load(total + at, count), load(rows + row * width + start + at, count)), total + at,
              count);
      }
    }
  }
};

template <class T>
struct gate_gradient_kernel {
  using A = accumulator_t<T>;

  row_finder row_of;
  index_t k;
  index_t width;
  const T* dy;
  const T* rows;
  A* out;

  GSHARD_FUNCTION void operator()(index_t assignment) const {
    const index_t row = row_of(assignment);
    out[assignment] = row < 0 ? 0 : dot_product(dy + assignment / k * width, rows + row * width, width);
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
  if (table.router.declined_use_slots || !trip->starts) clear(x.space(), rows.data());
  box mine = x.local;
  mine.set(0, {table.slots.local.offset[0], table.slots.local.shape[0]});
  const row_runs runs(table.slots.local.size(), mine.shape[2]);
  with_gates(table, gated, [&]<class F>(const F* gates) {
    x.space().for_each(runs.size(), runs.cost(),
                       dispatch_kernel<T, F>{runs, row_finder(*trip), table.k(), mine.shape[2], gates,
                                             as<T>(x.data(mine).data), rows.values<T>()});
  });
  array arrived = travel(operation, std::move(rows), *trip, true);
  arrived.origin = trip;
  return arrived;
}

/// Sums each token's rows, which have come back, into accumulators. Replicas of the groups hold addends.
template <class T>
array to_tokens(const char* operation, const array& rows, const itinerary& trip, bool gated) {
  using A = accumulator_t<T>;
  const slot_table& table = *trip.table;
  const layout placed{{table.slots.placed[0], axis_list{}, rows.placed[1]}, rows.placed.partial | trip.replicas};
  array result =
      uninitialized(operation, rows.ranks, dtype_of<A>, placed, with_size(table.slots.shape, 2, rows.shape[1]));
  const index_t width = rows.local.shape[1];
  const row_runs runs(product(result.local.shape, 0, 2), width);
  with_gates(table, gated, [&]<class F>(const F* gates) {
    rows.space().for_each(
        runs.size(), runs.cost() * table.k(),
        combine_kernel<T, F>{runs, row_finder(trip), table.k(), width, gates, rows.values<T>(), result.values<A>()});
  });
  return result;
}

template <class T>
array gate_gradient(const char* operation, const array& dy, const array& rows, const itinerary& trip) {
  using A = accumulator_t<T>;
  const array& slots = trip.table->slots;
  array result = uninitialized(operation, dy.ranks, dtype_of<A>,
                               {slots.placed.splits, rows.placed.used_axes() | trip.replicas}, slots.shape);
  const index_t width = rows.local.shape[1];
  dy.space().for_each(result.local.size(), width,
                      gate_gradient_kernel<T>{row_finder(trip), trip.table->k(), width, dy.values<T>(),
                                              rows.values<T>(), result.values<A>()});
  return result;
}

template <class T>
variable dispatch_rows(const variable& x, const std::shared_ptr<const slot_table>& table, axis_list experts) {
  static constexpr const char* operation = "moe::dispatch";
  const array& slots = table->slots;
  check_same_mesh(operation, x, slots);
  if (with_size(x.shape, 2, table->k()) != slots.shape) {
    fail(error_kind::shape, operation, ": the input is ", x.shape, ", but the routing is for ", slots.shape[0],
         " groups of ", table->tokens(), " tokens");
  }
  const std::shared_ptr<const itinerary> trip = plan_trip(table, experts);
  return recorded(to_experts<T>(operation, x, trip, false), {source_of(x)}, [trip](pullback& back) {
    back.give(0, to_tokens<T>(operation, travel(operation, back.take(), *trip, false), *trip, false));
  });
}
GSHARD_COMPILED_FLOATS(dispatch_rows)

template <class T>
variable combine_rows(variable outputs, const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "moe::combine";
  const auto trip = std::static_pointer_cast<const itinerary>(outputs.origin);
  if (trip->table != table) {
    fail(error_kind::invalid_argument, operation, ": the tokens were dispatched by a different routing");
  }
  const std::array sources{source_of(outputs), source_of(table->gates)};
  const array rows = travel(operation, std::move(outputs), *trip, false);
  array total = all_reduced(operation, to_tokens<T>(operation, rows, *trip, true), trip->replicas, reduce_op::sum);
  total.placed.partial &= ~trip->replicas;
  return recorded(converted(operation, std::move(total), dtype_of<T>), sources,
                  [trip, kept = sources[1] ? rows : array{}](pullback& back) {
                    const array dy = back.take();
                    if (back.wants(1)) back.give(1, gate_gradient<T>(operation, dy, kept, *trip));
                    if (back.wants(0)) back.give(0, to_experts<T>(operation, dy, trip, true));
                  });
}
GSHARD_COMPILED_FLOATS(combine_rows)

}  // namespace detail

namespace moe {

/// Sends the tokens x [G, S, M] to their experts, which `Experts` splits. Along axes that split both groups and
/// experts it costs two all-to-alls, of counts and of rows; only slots in use are sent. On a GPU a capacity below
/// S sends every slot and no counts, so that the host need not wait. M may be split by other axes.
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
