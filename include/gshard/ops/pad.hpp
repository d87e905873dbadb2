#pragma once

#include <cstdint>
#include <utility>

#include "gshard/ops/slice.hpp"

namespace gshard {
namespace detail {

/// `value` is a scalar array, or has no mesh for zero.
template <class = void>
variable pad_variable(const variable& x, int dim, index_t before, index_t after, const array& value) {
  static constexpr const char* operation = "pad";
  const operation_span span(x, operation);
  check_margins(operation, before, after);
  const index_t length = x.shape[dim];
  array result = uninitialized(operation, x.ranks, x.type, x.placed, with_size(x.shape, dim, before + length + after));
  for (const interval margin : {interval{0, before}, interval{before + length, after}}) {
    box part = result.local;
    part.set(dim, overlap(part[dim], margin));
    value.ranks ? copy(x.space(), result.data(part), value.data().stretched(part.shape))
                : clear(x.space(), result.data(part));
  }
  copy_shifted(operation, result, x, dim, before);
  return recorded(std::move(result), {source_of(x)},
                  [=](pullback& back) { back.give(0, sliced(operation, back.take(), dim, {before, length})); });
}
GSHARD_DETAIL_COMPILED(pad_variable<>)

}  // namespace detail

/// Puts zeros before and after the tensor along `Dim`. If that is split, each rank receives what it lacks.
template <int Dim, tensor X>
[[nodiscard]] X pad(const X& x, std::int64_t before, std::int64_t after) {
  using namespace detail;
  return access::make<X>(pad_variable(access::get("pad", x), dim_index<X, Dim>, before, after, {}));
}

/// The same with another value.
template <int Dim, tensor X, detail::scalar Value>
[[nodiscard]] X pad(const X& x, std::int64_t before, std::int64_t after, Value value) {
  using namespace detail;
  static_assert(!partial_tensor<X>,
                "pad: the tensor is partial, so the value would count once per rank; all_reduce it first");
  const variable& data = access::get("pad", x);
  const operation_span span(data, "pad");
  return access::make<X>(pad_variable(data, dim_index<X, Dim>, before, after,
                                      constant("pad", data.ranks, scalar_as<element_of<X>>("pad", value))));
}

}  // namespace gshard
