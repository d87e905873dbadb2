#pragma once

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

variable reverse_variable(const variable& x, int dim);

}  // namespace detail

/// The elements along `Dim` from last to first. If it is split, each rank receives what it lacks.
template <int Dim, tensor X>
[[nodiscard]] X reverse(const X& x) {
  using namespace detail;
  return access::make<X>(reverse_variable(access::get("reverse", x), dim_index<X, Dim>));
}

}  // namespace gshard
