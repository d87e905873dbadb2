#pragma once

// Cutting and joining along one dimension. If it is split, each rank receives just the elements that it lacks.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {

namespace detail {

/// Copies each element of `from` to the place in `to` that is `shift` further along `dim`, if there is one. The two
/// have one layout.
void copy_shifted(const char* operation, const array& to, array from, int dim, index_t shift);

array sliced(const char* operation, const array& x, int dim, interval range);

void check_alike_but_along(const char* operation, const array& a, const array& b, int dim);

variable slice_variable(const variable& x, int dim, index_t start, index_t stop);

variable concat_variables(std::span<const variable> parts, int dim, const layout& placed);

}  // namespace detail

/// The elements from `start` up to `stop` along `Dim`, as a copy with the same spec.
template <int Dim, tensor X>
[[nodiscard]] X slice(const X& x, std::int64_t start, std::int64_t stop) {
  using namespace detail;
  return access::make<X>(slice_variable(access::get("slice", x), dim_index<X, Dim>, start, stop));
}

/// Joins tensors along `Dim`. Their splits must fit as for an addition.
template <int Dim, tensor First, tensor... More>
[[nodiscard]] auto concat(const First& first, const More&... more) {
  using namespace detail;
  constexpr bool same_dims = ((More::ndim == First::ndim) && ...);
  constexpr auto rule =
      same_dims ? uniform_rule<domain::any, linearity::sum, First, More...> : elementwise_rule{{}, layout_of<First>};
  static_assert(same_dims, "concat: the tensors differ in their number of dimensions; reshape one");
  GSHARD_DETAIL_CHECK_ELEMENTWISE("concat", rule);
  using result = tensor_for<element_of<First>, mesh_of<First>, rule.result>;
  const std::array<variable, 1 + sizeof...(More)> parts{access::get("concat", first), access::get("concat", more)...};
  return access::make<result>(concat_variables(parts, dim_index<First, Dim>, layout_of<result>));
}

template <int Dim, tensor X>
[[nodiscard]] X concat(const std::vector<X>& tensors) {
  using namespace detail;
  std::vector<variable> parts;
  parts.reserve(tensors.size());
  for (const X& x : tensors) parts.push_back(access::get("concat", x));
  return access::make<X>(concat_variables(parts, dim_index<X, Dim>, layout_of<X>));
}

}  // namespace gshard
