#pragma once

#include <array>
#include <bit>
#include <utility>

#include "gshard/backend/fold.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/core/tensor.hpp"
#include "gshard/ops/operators.hpp"
#include "gshard/sharding/propagate.hpp"

namespace gshard {
namespace detail {

/// Sums, or averages, the dimensions in `summed`, and gives the result the layout `to`.
template <class T>
array reduce_dims(const char* operation, const array& x, dim_set summed, bool average, const layout& to) {
  using A = accumulator_t<T>;
  dims shape;
  index_t count = 1;
  for (int d = 0; d < x.shape.size(); ++d) {
    if (has(summed, d)) {
      count *= x.shape[d];
    } else {
      shape.push_back(x.shape[d]);
    }
  }
  array total = outline(operation, x.ranks, dtype_of<A>, propagate_sum(x.placed, summed), shape);
  total.storage = sum_dims<T>(x.space(), operation, x.data(), summed).owner;
  total = reshard(operation, std::move(total), to);
  if constexpr (floating_element<T>) {
    if (average) {
      total = map_arrays<divide_op, A, A, A>(operation, to,
                                             {std::move(total), constant(operation, x.ranks, static_cast<A>(count))});
    }
  }
  return converted(operation, std::move(total), x.type);
}
GSHARD_DETAIL_COMPILED_NUMBERS(reduce_dims)

/// Repeats a reduction's gradient along the dimensions that it removed from an operand of this form.
template <class T>
array spread_over(const char* operation, array gradient, const array& operand, dim_set summed, bool average) {
  using A = accumulator_t<T>;
  index_t count = 1;
  for (int d = 0; d < operand.shape.size(); ++d) {
    if (!has(summed, d)) continue;
    gradient = with_unit_dim(std::move(gradient), d);
    count *= operand.shape[d];
  }
  array result = uninitialized(operation, operand.ranks, operand.type, operand.placed.summed(), operand.shape);
  const array divisor = constant(operation, operand.ranks, static_cast<A>(average ? count : 1));
  map<T, T, A>(result.space(), divide_op{}, result.data(), gradient.data().stretched(result.local.shape),
               divisor.data().stretched(result.local.shape));
  return result;
}

template <class T>
variable reduce_variable(const char* operation, const variable& x, dim_set summed, bool average, const layout& to) {
  const operation_span span(x, operation);
  array result = reduce_dims<T>(operation, x, summed, average, to);
  if constexpr (floating_element<T>) {
    return recorded(std::move(result), {source_of(x)}, [=, operand = form_of(x)](pullback& back) {
      back.give(0, spread_over<T>(operation, back.take(), operand, summed, average));
    });
  } else {
    return result;
  }
}
GSHARD_DETAIL_COMPILED_NUMBERS(reduce_variable)

/// With no dimensions named, all of them go, and the result is replicated.
template <bool Average, int... Dims, class X>
auto reduce_tensor(const char* operation, const X& x) {
  using T = element_of<X>;
  constexpr dim_set summed = sizeof...(Dims) == 0 ? only(X::ndim) - 1 : (dim_set{0} | ... | only(dim_index<X, Dims>));
  static_assert(
      sizeof...(Dims) == 0 || std::popcount(summed) == sizeof...(Dims) || !(checked_dim<X, Dims>::in_range && ...),
      "sum or mean: a dimension is named twice; name each once");
  constexpr layout to = sizeof...(Dims) == 0 ? layout{} : propagate_sum(layout_of<X>, summed);
  if constexpr (std::same_as<T, bool>) {
    return tensor_for<T, mesh_of<X>, to.summed()>{};
  } else {
    return access::make<tensor_for<T, mesh_of<X>, to>>(
        reduce_variable<T>(operation, access::get(operation, x), summed, Average, to));
  }
}

}  // namespace detail

/// Removes `Dims`, with no communication: summing a split dimension gives a partial. With no `Dims` it sums everything
/// into a replicated scalar, by one all-reduce.
template <int... Dims, tensor X>
[[nodiscard]] auto sum(const X& x) {
  static_assert(!std::same_as<element_of<X>, bool>, "sum: bool is not a number; cast the tensor");
  return detail::reduce_tensor<false, Dims...>("sum", x);
}

/// Like `sum`, divided by the global number of elements summed.
template <int... Dims, tensor X>
[[nodiscard]] auto mean(const X& x) {
  static_assert(floating_element<element_of<X>>, "mean: the elements are not floating-point; cast the tensor");
  return detail::reduce_tensor<true, Dims...>("mean", x);
}

}  // namespace gshard
