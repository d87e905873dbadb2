#pragma once

#include "gshard/ops/operation.hpp"
#include "gshard/ops/operators.hpp"

namespace gshard {

namespace detail {

/// A sum over `dim`, in which only the rank that has an element adds it.
constexpr operation_signature take_along_signature(int ndim, int dim) {
  labels taken = dim_labels(ndim);
  taken[dim] = 'z';
  return {{dim_labels(ndim), taken}, {taken}, 0, only(0), only(1)};
}

variable take_along_variable(const char* operation, const variable& x, int dim, const array& indices);

}  // namespace detail

/// NumPy's take_along_axis: each position along the other dimensions has its own indices into `Dim`. The indices have
/// the tensor's dimensions, of which a whole one of size 1 stretches. Their values are as in `take`. It does not
/// communicate: a split `Dim` gives a partial.
template <int Dim, detail::operand X, detail::operand Indices>
[[nodiscard]] auto take_along(const X& x, const Indices& indices) {
  using namespace detail;
  constexpr auto rule = rule_for<X, Indices>(take_along_signature(X::ndim, dim_index<X, Dim>));
  static_assert(integer_element<element_of<Indices>>, "take_along: the indices are not integers; cast them");
  GSHARD_DETAIL_CHECK_OPERATION("take_along", rule);
  if constexpr (rule.valid()) {
    return made_like<rebound<X, element_of<X>, rule.output(0)>>(
        x, take_along_variable("take_along", access::get("take_along", x), dim_index<X, Dim>,
                               access::get("take_along", cast<index_t>(indices))));
  } else {
    return x;
  }
}

}  // namespace gshard
