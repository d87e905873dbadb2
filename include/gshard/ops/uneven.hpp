#pragma once

// Between a tensor's even shards and a program's own pieces, of any lengths.

#include <cstdint>
#include <ranges>
#include <vector>

#include "gshard/ops/from_host.hpp"

namespace gshard {

namespace detail {

array from_pieces(const context_ptr& ranks, dtype type, const layout& placed, int dim, const dims& piece,
                  const void* values, index_t count);

array own_piece(const array& x, int dim, index_t length);

}  // namespace detail

/// Joins the ranks' pieces, of any lengths along `Dim`, in shard order, and rebalances them with one exchange. `piece`
/// is the shape of this rank's own.
template <int Dim, class Spec, class Mesh, std::ranges::contiguous_range Range>
[[nodiscard]] auto from_uneven(const Mesh& mesh, const detail::shape_for<Spec>& piece, const Range& values) {
  using namespace detail;
  using result = sharded_tensor<element_for<std::ranges::range_value_t<Range>>, Mesh, Spec>;
  constexpr layout placed = layout_of<result>;
  constexpr int dim = dim_index<result, Dim>;
  static_assert(placed.split_axes() == placed[dim].set(),
                "from_uneven: the spec splits a dimension other than Dim; keep the others whole, and shard the result");
  return access::make<result>(from_pieces(access::context_of(mesh), dtype_of<element_of<result>>, placed, dim,
                                          dims::from(piece), std::ranges::data(values), std::ranges::ssize(values)));
}

/// The reverse: the ranks take pieces of these lengths along `Dim`, in shard order, by one exchange. It gives this
/// rank's, in row-major order. All ranks throw unless the lengths sum to the dimension.
template <int Dim, tensor X>
[[nodiscard]] std::vector<element_of<X>> to_uneven(const X& x, std::int64_t length) {
  using namespace detail;
  constexpr int dim = dim_index<X, Dim>;
  static_assert(layout_of<X>.used_axes() == layout_of<X>[dim].set(),
                "to_uneven: the tensor is partial, or split along a dimension other than Dim; shard it first");
  const array piece = own_piece(access::get("to_uneven", x), dim, length);
  return download<element_of<X>>(piece, piece.local.size());
}

}  // namespace gshard
