#pragma once

#include <cstdint>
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

/// Of the shard's first element.
inline index_t first_position(const array& x, const dims& strides) {
  index_t first = 0;
  for (int d = 0; d < strides.size(); ++d) first += x.local.offset[d] * strides[d];
  return first;
}

/// out = generate(first + the element's offset in `strides`), a run at a time.
template <class T, class Generate>
struct generate_kernel {
  Generate generate;
  strided_runs<2> runs;
  index_t first;
  T* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [offsets, length] = runs.at(item);
    for (index_t i = 0; i < length; ++i) out[offsets[1] + i] = generate(first + offsets[0] + i * runs.stride(0));
  }
};

/// Fills an array from a function of each element's global position, which `strides` define.
template <class T, class Generate>
void generate(const array& out, const dims& strides, const Generate& function) {
  const index_t first = first_position(out, strides);
  const strided_runs<2> runs(out.local.shape, {strides, out.data().strides});
  out.space().for_each(runs.size(), runs.cost(), generate_kernel<T, Generate>{function, runs, first, out.values<T>()});
}

template <class T>
struct position_as {
  GSHARD_FUNCTION T operator()(index_t position) const { return convert<T>(position); }
};

}  // namespace detail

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
  fill(result.space(), result.data(), scalar_as<T>("full", value));
  return finish_value<T, Spec, Mesh>("full", std::move(result));
}

/// 0, 1, 2, ... in global row-major order.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> iota(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  array result = begin_value<T, Spec>("iota", mesh, shape);
  const operation_span span(result, "iota");
  generate<T>(result, row_major_strides(result.shape), position_as<T>{});
  return finish_value<T, Spec, Mesh>("iota", std::move(result));
}

/// Each element's global index along `Dim`.
template <class T, class Spec, int Dim, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> iota(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  array result = begin_value<T, Spec>("iota", mesh, shape);
  const operation_span span(result, "iota");
  constexpr int dim = dim_index<sharded_tensor<T, Mesh, Spec>, Dim>;
  generate<T>(result, with_size(dims::filled(result.shape.size(), 0), dim, 1), position_as<T>{});
  return finish_value<T, Spec, Mesh>("iota", std::move(result));
}

}  // namespace gshard
