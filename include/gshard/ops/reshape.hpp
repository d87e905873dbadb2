#pragma once

#include "gshard/ops/create.hpp"

namespace gshard {

namespace detail {

variable reshape_variable(const variable& x, const layout& placed, const dims& shape);

}  // namespace detail

/// The same elements in row-major order. `Spec` has the axes that the tensor has. If every element stays on its rank it
/// shares the tensor's memory; else one exchange brings each rank what it lacks.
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
