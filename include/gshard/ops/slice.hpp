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

variable concat_variables(const char* operation, std::span<const variable> parts, int dim, const layout& placed);

template <class First, class... More>
inline constexpr bool same_ndim = ((More::ndim == First::ndim) && ...);

/// Splits must fit as for an addition. A difference in dimensions is left to the caller to report.
template <class First, class... More>
inline constexpr elementwise_rule join_rule =
    same_ndim<First, More...> ? uniform_rule<domain::any, linearity::sum, First, More...>
                              : elementwise_rule{{}, layout_of<First>};

template <class X>
std::vector<variable> variables_of(const char* operation, const std::vector<X>& tensors) {
  if (tensors.empty()) fail(error_kind::shape, operation, ": there are no tensors");
  std::vector<variable> parts;
  parts.reserve(tensors.size());
  for (const X& x : tensors) parts.push_back(access::get(operation, x));
  return parts;
}

}  // namespace detail

/// The elements from `start` up to `stop` along `Dim`, as a copy with the same spec.
template <int Dim, detail::operand X>
[[nodiscard]] X slice(const X& x, std::int64_t start, std::int64_t stop) {
  using namespace detail;
  return made_like<X>(x, slice_variable(access::get("slice", x), dim_index<X, Dim>, start, stop));
}

/// Joins tensors along `Dim`. Their splits must fit as for an addition.
template <int Dim, detail::operand First, detail::operand... More>
[[nodiscard]] auto concat(const First& first, const More&... more) {
  using namespace detail;
  constexpr auto rule = join_rule<First, More...>;
  static_assert(same_ndim<First, More...>, "concat: the tensors differ in their number of dimensions; reshape one");
  GSHARD_DETAIL_CHECK_ELEMENTWISE("concat", rule);
  using result = rebound<First, element_of<First>, rule.result>;
  const std::array<variable, 1 + sizeof...(More)> parts{access::get("concat", first), access::get("concat", more)...};
  return made_like<result>(first, concat_variables("concat", parts, dim_index<First, Dim>, layout_of<result>));
}

template <int Dim, detail::operand X>
[[nodiscard]] X concat(const std::vector<X>& tensors) {
  using namespace detail;
  const std::vector<variable> parts = variables_of("concat", tensors);
  return made_like<X>(tensors.front(), concat_variables("concat", parts, dim_index<X, Dim>, layout_of<X>));
}

}  // namespace gshard
