#pragma once

#include <concepts>
#include <type_traits>

#include "gshard/ops/operand.hpp"

namespace gshard {

namespace detail {

template <class T>
variable cumsum_variable(const variable& x, int dim);

}  // namespace detail

/// Running totals along `Dim`, each including its own element. A split `Dim` all-gathers the shards' totals.
template <int Dim, detail::operand X>
[[nodiscard]] X cumsum(const X& x) {
  using namespace detail;
  constexpr bool is_number = !std::same_as<element_of<X>, bool>;
  static_assert(is_number, "cumsum: bool is not a number; cast the tensor");
  using T = std::conditional_t<is_number, element_of<X>, float>;
  return made_like<X>(x, cumsum_variable<T>(access::get("cumsum", x), dim_index<X, Dim>));
}

}  // namespace gshard
