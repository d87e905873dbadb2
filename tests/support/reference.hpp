#pragma once

// Naive one-rank versions of what the library does. They share no arithmetic with it.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/meshes.hpp"

namespace test {

using position = std::vector<std::int64_t>;

/// Visits a shape's positions in row-major order.
void each_position(const position& shape, const std::function<void(const position&)>& visit);

struct dense {
  position shape;
  numbers values;

  /// Small integers, whose sums and products are exact in any order.
  static dense random(const position& shape, unsigned seed);
  [[nodiscard]] std::size_t offset(const position& at) const;
};

dense naive_einsum(const std::vector<std::string>& terms, const std::string& output,
                   const std::vector<dense>& operands);

/// The row-major offsets of the elements that a rank holds.
std::vector<std::size_t> held_by(int rank, const gs::detail::grid& mesh, const gs::detail::layout& placed,
                                 const position& shape);

/// Every layout of `ndim` dimensions on a mesh of that many axes.
std::vector<gs::detail::layout> all_layouts(int ndim, int axes);

/// This rank's shard of `value`. If the layout is partial, the addends are all different and all needed.
gs::detail::array place(const gs::detail::context_ptr& ranks, const dense& value, const gs::detail::layout& placed,
                        gs::detail::dtype type);

/// Whether the array is this rank's shard of `value`, once its addends are summed.
bool holds(const gs::detail::array& shard, const dense& value);

/// Reshards from every layout to every other, and checks the values, the bytes moved, and that unit axes cost nothing.
void check_every_pair(const gs::detail::context_ptr& ranks, const position& shape, gs::detail::dtype type);

template <class T, class Spec, class Mesh>
gs::sharded_tensor<T, Mesh, Spec> tensor_of(const Mesh& mesh, const dense& value) {
  using gs::detail::access;
  return access::make<gs::sharded_tensor<T, Mesh, Spec>>(
      place(access::context_of(mesh), value, gs::detail::spec_layout<Mesh, Spec>, gs::detail::dtype_of<T>));
}

}  // namespace test
