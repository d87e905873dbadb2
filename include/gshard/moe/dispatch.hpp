#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "gshard/moe/router_inputs.hpp"
#include "gshard/moe/tokens.hpp"

namespace gshard {

namespace detail {

struct dispatched_rows {
  variable rows;
  std::shared_ptr<const dispatch_plan> plan;
};

template <class T>
dispatched_rows dispatch_rows(const variable& x, const std::shared_ptr<const slot_table>& table, axis_list experts);

template <class T>
variable combine_rows(variable outputs, const std::shared_ptr<const dispatch_plan>& plan,
                      const std::shared_ptr<const slot_table>& table);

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
    dispatched_rows sent = dispatch_rows<T>(access::get("moe::dispatch", x), routing_access::table_of(route),
                                            spec_layout<Mesh, spec<Experts>>[0]);
    return access::make<result>(std::move(sent.rows), std::move(sent.plan));
  } else {
    return result{};
  }
}

/// Brings the experts' outputs back by one all-to-all, and sums each token's by its routing weights into [G, S, M]. A
/// dropped token is zero. Axes that split the experts but not the groups cost an all-reduce. A partial stays partial.
template <class T, class Mesh, class Groups, class Experts, class Spec, class Routing>
[[nodiscard]] auto combine(tokens<T, Mesh, Groups, Experts, Spec> outputs, const Routing& route) {
  using namespace detail;
  static_assert(floating_element<T>, "moe::combine: the tokens are not floating-point; cast them");
  constexpr layout rows = spec_layout<Mesh, Spec>;
  constexpr axis_list groups = spec_layout<Mesh, spec<Groups>>[0];
  constexpr layout placed{{groups, axis_list{}, rows[1].without(groups.set())}, rows.partial & ~groups.set()};
  return access::make<tensor_for<T, Mesh, placed>>(combine_rows<std::conditional_t<floating_element<T>, T, float>>(
      access::take_as_it_is("moe::combine", outputs), access::plan_of(outputs), routing_access::table_of(route)));
}

}  // namespace moe

}  // namespace gshard
