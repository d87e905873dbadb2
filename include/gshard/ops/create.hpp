#pragma once

#include <utility>

#include "gshard/core/reshard.hpp"
#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

template <class Spec>
using shape_for = shape<spec_ndim<Spec>>;

/// Storage for a value in `Spec` with its partial axes replicated, which `finish` then makes partial.
template <class T, class Spec, class Mesh>
array begin_value(const char* operation, const Mesh& mesh, const shape_for<Spec>& shape) {
  return uninitialized(operation, access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>.summed(),
                       dims::from(shape));
}

template <class T, class Spec, class Mesh>
sharded_tensor<T, Mesh, Spec> finish_value(const char* operation, array value) {
  return access::make<sharded_tensor<T, Mesh, Spec>>(reshard(operation, std::move(value), spec_layout<Mesh, Spec>));
}

/// Gives each element its global position, which `strides` define.
template <class T>
void fill_positions(const array& out, const dims& strides);

/// A is the array's accumulator.
template <class A>
void fill_array(const array& out, A value);

}  // namespace detail

/// A tensor with a shape but no memory, for `load` to fill. Until then, reading its values throws.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> declare(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  variable form = outline("declare", access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape));
  form.absent = absence::declared;
  return access::make<sharded_tensor<T, Mesh, Spec>>(std::move(form));
}

template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> zeros(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  const operation_span span(*access::context_of(mesh), "zeros");
  return access::make<sharded_tensor<T, Mesh, Spec>>(
      zero_filled("zeros", access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape)));
}

template <class T, class Spec, class Mesh, detail::scalar Value>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> full(const Mesh& mesh, const detail::shape_for<Spec>& shape, Value value) {
  using namespace detail;
  array result = begin_value<T, Spec>("full", mesh, shape);
  const operation_span span(result, "full");
  fill_array(result, widened(scalar_as<T>("full", value)));
  return finish_value<T, Spec, Mesh>("full", std::move(result));
}

/// 0, 1, 2, ... in global row-major order.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> iota(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  array result = begin_value<T, Spec>("iota", mesh, shape);
  const operation_span span(result, "iota");
  fill_positions<T>(result, row_major_strides(result.shape));
  return finish_value<T, Spec, Mesh>("iota", std::move(result));
}

/// Each element's global index along `Dim`.
template <class T, class Spec, int Dim, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> iota(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  array result = begin_value<T, Spec>("iota", mesh, shape);
  const operation_span span(result, "iota");
  constexpr int dim = dim_index<sharded_tensor<T, Mesh, Spec>, Dim>;
  fill_positions<T>(result, with_size(dims::filled(result.shape.size(), 0), dim, 1));
  return finish_value<T, Spec, Mesh>("iota", std::move(result));
}

}  // namespace gshard
