#pragma once

#include <memory>
#include <utility>

#include "gshard/moe/routing.hpp"
#include "gshard/moe/tokens.hpp"

namespace gshard {
namespace detail {

template <class T>
struct dispatch_kernel {
  row_runs runs;  // of assignments
  row_finder row_of;
  index_t k;
  index_t width;
  const T* x;
  T* rows;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [assignment, start, length] = runs.at(item);
    const index_t row = row_of(assignment);
    if (row < 0) return;
    const T* token = x + assignment / k * width + start;
    if constexpr (on_gpu) {
      rows[row * width + start] = *token;
    } else {
      std::memcpy(rows + row * width + start, token, static_cast<std::size_t>(length) * sizeof(T));
    }
  }
};

template <class T>
array dispatch_rows(const array& x, const std::shared_ptr<const slot_table>& table, axis_list experts) {
  constexpr const char* operation = "moe::dispatch";
  const array& slots = table->slots;
  check_same_mesh(operation, x, slots);
  if (with_size(x.shape, 2, table->k()) != slots.shape) {
    fail(error_kind::shape, operation, ": the input is ", x.shape, ", but the routing is for ", slots.shape[0],
         " groups of ", table->tokens(), " tokens");
  }
  const std::shared_ptr<const itinerary> trip = plan_trip(table, experts);
  array rows =
      uninitialized(operation, x.ranks, x.type, {{axis_list{}, x.placed[2]}, 0}, {trip->outgoing_rows, x.shape[2]});
  if (table->router.declined_use_slots || !trip->starts) clear(x.space(), rows.data());

  box mine = x.local;
  mine.set(0, {slots.local.offset[0], slots.local.shape[0]});
  const row_runs runs(slots.local.size(), mine.shape[2]);
  x.space().for_each(runs.size(), runs.cost(),
                     dispatch_kernel<T>{runs, row_finder(*trip), table->k(), mine.shape[2], as<T>(x.data(mine).data),
                                        rows.values<T>()});
  array arrived = travel(operation, std::move(rows), *trip, true);
  arrived.origin = trip;
  return arrived;
}
GSHARD_COMPILED_FLOATS(dispatch_rows)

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
      const auto add = [gate = static_cast<A>(gates[assignment])](A sum, A value) { return sum + gate * value; };
      for (index_t at = 0; at < length; at += pack_length) {
        const index_t count = pack_count(length - at);
        store(apply_to_packs(add, load(total + at, count), load(rows + row * width + start + at, count)), total + at,
              count);
      }
    }
  }
};

template <class T>
array combine_rows(array outputs, const std::shared_ptr<const slot_table>& table, const layout& placed) {
  constexpr const char* operation = "moe::combine";
  using A = accumulator_t<T>;
  const auto trip = std::static_pointer_cast<const itinerary>(outputs.origin);
  if (trip->table != table) {
    fail(error_kind::invalid_argument, operation, ": the tokens were dispatched by a different routing");
  }
  const array rows = travel(operation, std::move(outputs), *trip, false);
  array result =
      uninitialized(operation, rows.ranks, dtype_of<A>, placed, with_size(table->slots.shape, 2, rows.shape[1]));
  const index_t width = rows.local.shape[1];
  const row_runs runs(product(result.local.shape, 0, 2), width);
  const auto weigh = [&]<class F>(const F* gates) {
    rows.space().for_each(
        runs.size(), runs.cost() * table->k(),
        combine_kernel<T, F>{runs, row_finder(*trip), table->k(), width, gates, rows.values<T>(), result.values<A>()});
  };
  if (table->gates.type == dtype::f32) {
    weigh(table->gates.values<float>());
  } else {
    weigh(table->gates.values<double>());
  }
  return converted(operation, all_reduced(operation, std::move(result), trip->replicas, reduce_op::sum), dtype_of<T>);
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
      access::take("moe::combine", outputs), routing_access::table_of(route), placed));
}

}  // namespace moe
}  // namespace gshard
