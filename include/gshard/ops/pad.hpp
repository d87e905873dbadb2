#pragma once

#include <cstdint>

#include "gshard/ops/slice.hpp"

namespace gshard {

namespace detail {

/// `value` is a scalar array of accumulators, or has no mesh for zero.
variable pad_variable(const variable& x, int dim, index_t before, index_t after, const array& value);

}  // namespace detail

/// Puts zeros before and after the tensor along `Dim`. If that is split, each rank receives what it lacks.
template <int Dim, detail::operand X>
[[nodiscard]] X pad(const X& x, std::int64_t before, std::int64_t after) {
  using namespace detail;
  return made_like<X>(x, pad_variable(access::get("pad", x), dim_index<X, Dim>, before, after, {}));
}

/// The same with another value.
template <int Dim, detail::operand X, detail::scalar Value>
[[nodiscard]] X pad(const X& x, std::int64_t before, std::int64_t after, Value value) {
  using namespace detail;
  static_assert(layout_of<X>.partial == 0,
                "pad: the tensor is partial, so the value would count once per rank; all_reduce it first");
  const variable& data = access::get("pad", x);
  const operation_span span(data, "pad");
  return made_like<X>(x, pad_variable(data, dim_index<X, Dim>, before, after,
                                      constant("pad", data.ranks, widened(scalar_as<element_of<X>>("pad", value)))));
}

}  // namespace gshard
