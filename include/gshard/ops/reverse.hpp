#pragma once

#include "gshard/ops/operand.hpp"

namespace gshard {

namespace detail {

variable reverse_variable(const variable& x, int dim);

}  // namespace detail

/// The elements along `Dim` from last to first. If it is split, each rank receives what it lacks.
template <int Dim, detail::operand X>
[[nodiscard]] X reverse(const X& x) {
  using namespace detail;
  return made_like<X>(x, reverse_variable(access::get("reverse", x), dim_index<X, Dim>));
}

}  // namespace gshard
