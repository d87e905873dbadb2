#pragma once

#include <utility>

#include "gshard/ops/create.hpp"

namespace gshard {
namespace detail {

/// A shard's row-major positions, in a form that does not depend on how the dimensions are grouped.
inline std::pair<box, dims> positions_of(const box& part, const dims& shape) {
  box merged;
  dims sizes;
  for (int d = 0; d < shape.size() && part.size() > 0; ++d) {
    const interval range{part.offset[d], part.shape[d]};
    const index_t size = shape[d];
    if (!sizes.empty() && (range.size == size || merged.shape.back() == 1)) {
      const int outer = sizes.size() - 1;
      merged.set(outer, {merged.offset[outer] * size + range.offset, merged.shape[outer] * range.size});
      sizes[outer] *= size;
    } else if (size > 1) {
      merged.push_back(range);
      sizes.push_back(size);
    }
  }
  if (part.size() == 0) merged.push_back({0, 0});
  return {merged, sizes};
}

template <class = void>
variable reshape_variable(const variable& x, const layout& placed, const dims& shape) {
  array result = outline("reshape", x.ranks, x.type, placed, shape);
  if (product(shape) != product(x.shape)) {
    fail(error_kind::shape, "reshape: ", x.shape, " has ", product(x.shape), " elements, but ", shape, " has ",
         product(shape));
  }
  const grid& mesh = x.ranks->mesh();
  for (const int rank : x.ranks->group_along(placed.split_axes()).ranks) {
    if (positions_of(x.box_of(rank), x.shape) == positions_of(result.box_of(rank), shape)) continue;
    fail(error_kind::shape, "reshape: from ", x.shape, " as ", describe(x.placed, mesh.names), " to ", shape, " as ",
         describe(placed, mesh.names), " would move elements between ranks; shard the tensor first");
  }
  result.storage = x.storage;
  result.adopted = x.adopted;
  return recorded(std::move(result), {source_of(x)}, [form = form_of(x)](pullback& back) {
    const array dy = back.take();
    array dx = form;
    dx.placed.partial = 0;
    dx.storage = dy.storage;
    dx.adopted = dy.adopted;
    back.give(0, std::move(dx));
  });
}
GSHARD_COMPILED(reshape_variable<>)

}  // namespace detail

/// The same elements in row-major order, with no copy and no communication. `Spec` has the axes that the tensor has.
/// Throws on every rank if any element would have to change ranks.
template <class Spec, tensor X>
[[nodiscard]] auto reshape(const X& x, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  constexpr layout placed = spec_layout<mesh_of<X>, Spec>;
  static_assert((placed.split_axes() == layout_of<X>.split_axes() && placed.partial == layout_of<X>.partial) ||
                    read_spec<mesh_of<X>, Spec>().fault != spec_fault::none,
                "reshape: the spec splits, or is partial over, other axes than the tensor; shard before or after");
  return access::make<sharded_tensor<element_of<X>, mesh_of<X>, Spec>>(
      reshape_variable(access::get("reshape", x), placed, dims::from(shape)));
}

}  // namespace gshard
