#pragma once

#include <array>
#include <concepts>
#include <memory>

#include "gshard/moe/tokens.hpp"
#include "gshard/ops/reshape.hpp"

namespace gshard {

namespace detail {

variable multiply_by_experts(const std::shared_ptr<const dispatch_plan>& plan, const variable& rows,
                             const variable& given, axis_list depth_split, const layout& placed);

/// A single feature of 1 for each of these rows.
array column_of_ones(const std::shared_ptr<const dispatch_plan>& plan, const array& rows, dtype type);

/// The product is the einsum "rk,ekn->rn", in which the rows are split by the groups' and the experts' axes.
constexpr placement place_grouped_matmul(const layout& rows, const layout& weights, axis_list groups,
                                         axis_list experts) {
  const axis_set of_rows = groups.set() | experts.set();
  if (weights.ndim() != 3 || !experts.starts_with(weights[0])) return conflicting(conflict::splits_differ);
  if ((weights.without_dim(0).used_axes() & of_rows) != 0) return conflicting(conflict::axis_on_two_labels);
  return propagate(std::array{labels{'r', 'k'}, labels{'k', 'n'}}, std::array{rows, weights.without_dim(0)});
}

}  // namespace detail

namespace moe {

/// Multiplies each expert's rows by its own matrix of `weights` [E, K, N], with no communication. E is split as in the
/// dispatch, or less. Splitting N splits the features, and splitting K gives a partial. The weights are
/// cast to the tokens' type as they are used.
template <class T, class Mesh, class Groups, class Experts, class Spec, tensor W>
[[nodiscard]] auto grouped_matmul(const tokens<T, Mesh, Groups, Experts, Spec>& x, const W& weights) {
  using namespace detail;
  constexpr bool types_fit = floating_element<T> && floating_element<element_of<W>> && std::same_as<mesh_of<W>, Mesh>;
  constexpr placement where = place_grouped_matmul(
      spec_layout<Mesh, Spec>, layout_of<W>, spec_layout<Mesh, spec<Groups>>[0], spec_layout<Mesh, spec<Experts>>[0]);
  static_assert(types_fit,
                "moe::grouped_matmul: the tokens and weights must be floating-point, on one mesh; cast them");
  static_assert(where.clash == conflict::none,
                "moe::grouped_matmul: the weights must be [E, K, N], with E split as in the dispatch, K as the tokens' "
                "features, and N by an axis of its own or none; shard the weights");
  constexpr layout placed = where.result({'r', 'n'});
  using result = tokens<T, Mesh, Groups, Experts, spec_for<Mesh, placed>>;
  if constexpr (types_fit) {
    constexpr axis_list depth = where.splits['k'];
    return access::make<result>(multiply_by_experts(access::plan_of(x), access::get("moe::grouped_matmul", x),
                                                    access::weights("moe::grouped_matmul", weights), depth, placed),
                                access::plan_of(x));
  } else {
    return result{};
  }
}

/// Tokens like `x`, in which each row is its expert's row of `vectors` [E, N]: a bias to add, or a scale. E is split as
/// in the dispatch, or less.
template <class T, class Mesh, class Groups, class Experts, class Spec, tensor V>
[[nodiscard]] auto per_expert(const tokens<T, Mesh, Groups, Experts, Spec>& x, const V& vectors) {
  using namespace detail;
  constexpr bool fits = V::ndim == 2 && floating_element<element_of<V>>;
  static_assert(fits, "moe::per_expert: the vectors must be floating-point, and [E, N]; cast or reshape them");
  if constexpr (fits) {
    constexpr layout placed{{layout_of<V>[0], axis_list{}, layout_of<V>[1]}, layout_of<V>.partial};
    const auto ones = access::make<tokens<element_of<V>, Mesh, Groups, Experts, spec<whole, whole>>>(
        column_of_ones(access::plan_of(x), access::get("moe::per_expert", x), dtype_of<element_of<V>>),
        access::plan_of(x));
    return grouped_matmul(ones, reshape<spec_for<Mesh, placed>>(vectors, {vectors.shape()[0], 1, vectors.shape()[1]}));
  } else {
    return x;
  }
}

}  // namespace moe

}  // namespace gshard
