#pragma once

#include <array>
#include <utility>

#include "gshard/backend/gemm.hpp"
#include "gshard/moe/tokens.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard {
namespace detail {

template <class T>
array multiply_by_experts(const array& rows, const array& weights, axis_list depth_split, const layout& placed) {
  constexpr const char* operation = "moe::grouped_matmul";
  const itinerary& trip = itinerary_of(rows);
  check_same_mesh(operation, rows, weights);
  if (weights.shape[0] != trip.table->router.experts || weights.shape[1] != rows.shape[1]) {
    fail(error_kind::shape, operation, ": the weights are ", weights.shape, ", but there are ",
         trip.table->router.experts, " experts and the tokens have ", rows.shape[1], " features");
  }
  array result = uninitialized(operation, rows.ranks, dtype_of<T>, placed, {rows.shape[0], weights.shape[2]});
  result.origin = rows.origin;

  const interval depth = rows.ranks->mesh().interval_of(rows.ranks->rank(), depth_split, rows.shape[1]);
  box rows_part = rows.local;
  rows_part.set(1, depth);
  box weights_part = weights.local;
  weights_part.set(0, trip.experts);
  weights_part.set(1, depth);
  const view a = rows.data(rows_part);
  const view b = weights.data(weights_part);
  if (a.size() == 0 || b.size() == 0) {
    clear(rows.space(), result.data());
  } else {
    const gemm_task<T, T> task{{as<const T>(a.data), a.shape[0], depth.size, a.strides[0], 1},
                               {as<const T>(b.data), depth.size, b.shape[2], b.strides[1], 1},
                               {result.values<T>(), a.shape[0], b.shape[2], b.shape[2], 1}};
    grouped_gemm(rows.space(), task, b.strides[0], trip.offsets);
  }
  return result;
}
GSHARD_COMPILED_FLOATS(multiply_by_experts)

/// The product is the einsum "rk,ekn->rn", in which the rows are split by the groups' and the experts' axes.
constexpr placement place_grouped_matmul(const layout& rows, const layout& weights, axis_list groups,
                                         axis_list experts) {
  const axis_set row_axes = groups.set() | experts.set();
  if (weights.ndim() != 3 || !experts.starts_with(weights[0])) return conflicting(conflict::splits_differ);
  if ((weights.without_dim(0).used_axes() & row_axes) != 0) return conflicting(conflict::axis_on_two_labels);
  return propagate(std::array{labels{'r', 'k'}, labels{'k', 'n'}}, std::array{rows, weights.without_dim(0)});
}

}  // namespace detail

namespace moe {

/// Multiplies each expert's rows by its own matrix of `weights` [E, K, N], with no communication. E is split as in the
/// dispatch, or less. Splitting N splits the features, and splitting K gives a partial.
template <class T, class Mesh, class Groups, class Experts, class Spec, tensor W>
[[nodiscard]] auto grouped_matmul(const tokens<T, Mesh, Groups, Experts, Spec>& x, const W& weights) {
  using namespace detail;
  constexpr bool types_fit = floating_element<T> && std::same_as<element_of<W>, T> && std::same_as<mesh_of<W>, Mesh>;
  constexpr placement where = place_grouped_matmul(
      spec_layout<Mesh, Spec>, layout_of<W>, spec_layout<Mesh, spec<Groups>>[0], spec_layout<Mesh, spec<Experts>>[0]);
  static_assert(types_fit,
                "moe::grouped_matmul: the tokens and weights need one mesh and one floating-point type; cast one");
  static_assert(where.clash == conflict::none,
                "moe::grouped_matmul: the weights must be [E, K, N], with E split as in the dispatch, K as the tokens' "
                "features, and N by an axis of its own or none; shard the weights");
  constexpr layout placed = where.result({'r', 'n'});
  using result = tokens<T, Mesh, Groups, Experts, spec_for<Mesh, placed>>;
  if constexpr (types_fit) {
    constexpr axis_list depth = where.splits['k'];
    return access::make<result>(multiply_by_experts<T>(access::get("moe::grouped_matmul", x),
                                                       access::get("moe::grouped_matmul", weights), depth, placed));
  } else {
    return result{};
  }
}

}  // namespace moe
}  // namespace gshard
