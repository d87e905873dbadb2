#pragma once

// The calls that change a tensor's layout and keep its value.

#include <utility>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/operand.hpp"
#include "gshard/sharding/reshard_planner.hpp"

namespace gshard {

namespace detail {

/// A target with the wrong dimensions has been reported, and must not upset the planner too.
constexpr layout target_or_source(const layout& from, const layout& to) { return from.ndim() == to.ndim() ? to : from; }

template <class Mesh, layout From, layout To>
inline constexpr auto steps_between =
    plan_reshard<static_cast<int>(names_of<Mesh>.size())>(From, target_or_source(From, To));

template <layout To, class X>
auto relaid(const char* operation, X& x) {
  using T = element_of<X>;
  if constexpr (!tensor<X>) realise(access::contents(x));
  const operation_span span(access::weights(operation, x), operation);
  const value_id id = access::weights(operation, x).id;
  return made_like<rebound<X, T, To>>(x, variable(run_steps(operation, access::take_as_it_is(operation, x),
                                                            steps_between<mesh_of<X>, layout_of<X>, To>, dtype_of<T>),
                                                  id));
}

/// The mesh axes that `Axis` names, which may be `axes<...>`.
template <class X, class Axis>
inline constexpr axis_list axes_named = spec_layout<mesh_of<X>, spec<Axis>>[0];

constexpr layout with_minor_splits(layout placed, int dim, axis_list axes) {
  for (int i = 0; i < axes.size(); ++i) placed = placed.with_minor_split(dim, axes[i]);
  return placed;
}

/// The dimension whose split ends with `axes`, or -1.
constexpr int dim_ending_with(const layout& placed, axis_list axes) {
  for (int d = 0; d < placed.ndim(); ++d) {
    if (placed[d].size() >= axes.size() && placed[d].after(placed[d].size() - axes.size()) == axes) return d;
  }
  return -1;
}

template <class Spec, class X>
struct shard_target {
  static constexpr layout value = spec_layout<mesh_of<X>, Spec>;
  static_assert(value.ndim() == layout_of<X>.ndim() || read_spec<mesh_of<X>, Spec>().fault != spec_fault::none,
                "shard: the spec and the tensor differ in their number of dimensions; give one entry per dimension");
};

template <class Spec, class X>
constexpr auto make_shard_plan() {
  constexpr const auto& steps = steps_between<mesh_of<X>, layout_of<X>, shard_target<Spec, X>::value>;
  return plan<count_collectives(steps)>(steps, names_of<mesh_of<X>>);
}

}  // namespace detail

/// The collectives of `shard<Spec>` on a tensor of type X.
template <class Spec, tensor X>
inline constexpr auto shard_plan = detail::make_shard_plan<Spec, X>();

/// Any layout from any other, by the collectives that `shard_plan` lists.
template <class Spec, detail::operand X>
[[nodiscard]] auto shard(X x) {
  return detail::relaid<detail::shard_target<Spec, X>::value>("shard", x);
}

template <detail::operand X, detail::operand Other>
[[nodiscard]] auto shard_like(X x, const Other& /*other*/) {
  return shard<spec_of<Other>>(std::move(x));
}

/// Takes `Axis` from wherever it is, and makes it the minor split of `Dim`.
template <int Dim, class Axis, detail::operand X>
[[nodiscard]] auto split(X x) {
  using namespace detail;
  return relaid<with_minor_splits(layout_of<X>, dim_index<X, Dim>, axes_named<X, Axis>)>("split", x);
}

/// Every dimension whole, and nothing partial.
template <detail::operand X>
[[nodiscard]] auto replicate(X x) {
  return detail::relaid<detail::layout::replicated(X::ndim)>("replicate", x);
}

/// Sums the addends along `Axis`.
template <class Axis, detail::operand X>
[[nodiscard]] auto all_reduce(X x) {
  using namespace detail;
  constexpr axis_set axes = axes_named<X, Axis>.set();
  static_assert((axes & ~layout_of<X>.partial) == 0,
                "all_reduce: the tensor is not partial over this axis; use replicate or shard, which take any layout");
  return relaid<layout_of<X>.without(axes)>("all_reduce", x);
}

/// Sums the addends along `Axis`, and leaves it as the minor split of `Dim`.
template <int Dim, class Axis, detail::operand X>
[[nodiscard]] auto reduce_scatter(X x) {
  using namespace detail;
  static_assert((axes_named<X, Axis>.set() & ~layout_of<X>.partial) == 0,
                "reduce_scatter: the tensor is not partial over this axis; use split, which takes any layout");
  return relaid<with_minor_splits(layout_of<X>, dim_index<X, Dim>, axes_named<X, Axis>)>("reduce_scatter", x);
}

/// Joins the shards along `Axis`, which must be the minor split of a dimension.
template <class Axis, detail::operand X>
[[nodiscard]] auto all_gather(X x) {
  using namespace detail;
  constexpr axis_list axes = axes_named<X, Axis>;
  static_assert(axes.empty() || dim_ending_with(layout_of<X>, axes) >= 0,
                "all_gather: the axis is not the minor split of a dimension; gather the axes after it first, or use "
                "shard");
  return relaid<layout_of<X>.without(axes.set())>("all_gather", x);
}

/// Moves `Axis` from the minor split of another dimension to the minor split of `Dim`.
template <int Dim, class Axis, detail::operand X>
[[nodiscard]] auto all_to_all(X x) {
  using namespace detail;
  constexpr axis_list axes = axes_named<X, Axis>;
  constexpr int source = dim_ending_with(layout_of<X>, axes);
  static_assert(axes.empty() || (source >= 0 && source != dim_index<X, Dim>) || !checked_dim<X, Dim>::in_range,
                "all_to_all: the axis is not the minor split of another dimension; use split, which takes any layout");
  return relaid<with_minor_splits(layout_of<X>, dim_index<X, Dim>, axes)>("all_to_all", x);
}

}  // namespace gshard
