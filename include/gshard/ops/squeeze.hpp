#pragma once

// Dimensions of size 1, and joining along a new dimension.

#include <array>
#include <span>
#include <vector>

#include "gshard/ops/operation.hpp"
#include "gshard/ops/slice.hpp"

namespace gshard {

namespace detail {

constexpr operation_signature squeeze_signature(int ndim, int dim) {
  labels output = dim_labels(ndim);
  if (dim >= ndim) return linear_signature(ndim, output);
  const label_set unit = only_label(output[dim]);
  output.erase(dim);
  return linear_signature(ndim, output, unit);
}

constexpr operation_signature unsqueeze_signature(int ndim, int dim) {
  labels output = dim_labels(ndim);
  if (ndim < max_dims) output.insert(dim, 'z');
  return linear_signature(ndim, output);
}

variable squeeze_variable(const variable& x, int dim);
variable unsqueeze_variable(const variable& x, int dim);

/// `placed` is the result's.
variable stack_variables(std::span<const variable> parts, int dim, const layout& placed);

/// The type of X, laid out as `Placed`, with a new dimension.
template <class X, auto Placed, int Dim>
struct widened_tensor {
  static_assert(X::ndim < max_dims, "unsqueeze or stack: a tensor has at most 8 dimensions; merge some");
  static constexpr int dim = checked_dim_of<static_cast<int>(X::ndim) + 1, Dim>::value;
  static constexpr layout placed = plan_operation(unsqueeze_signature(X::ndim, dim), std::array{Placed}).output(0);
  using type = tensor_for<element_of<X>, mesh_of<X>, placed>;
};

}  // namespace detail

/// Removes `Dim`, which must be whole, and throws unless its size is 1. The result shares the tensor's memory.
template <int Dim, tensor X>
[[nodiscard]] auto squeeze(const X& x) {
  using namespace detail;
  constexpr auto rule = rule_for<X>(squeeze_signature(X::ndim, dim_index<X, Dim>));
  GSHARD_DETAIL_CHECK_OPERATION("squeeze", rule);
  return access::make<rebound<X, element_of<X>, rule.output(0)>>(
      squeeze_variable(access::get("squeeze", x), dim_index<X, Dim>));
}

/// Inserts a whole dimension of size 1, which is the result's `Dim`. The result shares the tensor's memory.
template <int Dim, tensor X>
[[nodiscard]] auto unsqueeze(const X& x) {
  using namespace detail;
  using result = widened_tensor<X, layout_of<X>, Dim>;
  return access::make<typename result::type>(unsqueeze_variable(access::get("unsqueeze", x), result::dim));
}

/// Joins tensors of one shape along a new, whole dimension, which is the result's `Dim`. Their splits must fit as for
/// an addition.
template <int Dim, tensor First, tensor... More>
[[nodiscard]] auto stack(const First& first, const More&... more) {
  using namespace detail;
  constexpr auto rule = join_rule<First, More...>;
  static_assert(same_ndim<First, More...>, "stack: the tensors differ in their number of dimensions; reshape one");
  GSHARD_DETAIL_CHECK_ELEMENTWISE("stack", rule);
  using result = widened_tensor<First, rule.result, Dim>;
  const std::array<variable, 1 + sizeof...(More)> parts{access::get("stack", first), access::get("stack", more)...};
  return access::make<typename result::type>(stack_variables(parts, result::dim, result::placed));
}

template <int Dim, tensor X>
[[nodiscard]] auto stack(const std::vector<X>& tensors) {
  using namespace detail;
  using result = widened_tensor<X, layout_of<X>, Dim>;
  return access::make<typename result::type>(
      stack_variables(variables_of("stack", tensors), result::dim, result::placed));
}

}  // namespace gshard
