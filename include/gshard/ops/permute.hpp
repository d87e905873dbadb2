#pragma once

#include <utility>
#include <vector>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

/// The gradient goes the other way. A source with several destinations gets theirs back in several rounds.
variable permute_variable(const variable& x, int axis, const std::vector<std::pair<int, int>>& pairs);

}  // namespace detail

/// Moves shards along `Axis` by (source, destination) pairs, and leaves zeros where none arrives. Throws if a
/// destination is repeated, or if the two shards of a pair differ in size.
template <class Axis, tensor X>
[[nodiscard]] X collective_permute(const X& x, const std::vector<std::pair<int, int>>& pairs) {
  using namespace detail;
  constexpr int axis = axis_position<mesh_of<X>, Axis>;
  static_assert(axis >= 0 && layout_of<X>.dim_of(axis) >= 0,
                "collective_permute: the axis does not split a dimension of this tensor; split one by it first");
  return access::make<X>(permute_variable(access::get("collective_permute", x), axis, pairs));
}

}  // namespace gshard
