#pragma once

#include "gshard/backend/map.hpp"
#include "gshard/nn/rotary.hpp"

namespace gshard::detail {

template <class A>
struct turn_op {
  A direction;

  GSHARD_FUNCTION A operator()(A own, A other, A cosine, A sine) const {
    return own * cosine + direction * other * sine;
  }
};

/// The tables are [T or 1, D / 2]. A direction of -1 turns back.
template <class A>
array turned(const array& x, const array& cosines, const array& sines, A direction) {
  array result = uninitialized_like("nn::rotary", x, x.type);
  const index_t half = x.shape[3] / 2;
  const auto half_of = [&](const array& from, index_t which) { return from.data().slice(3, which * half, half); };
  const auto for_each_head = [&](const array& table) {
    return view::dense(table.data().data, table.type, {table.shape[0], 1, half}).stretched(half_of(x, 0).shape);
  };
  for (const index_t which : {0, 1}) {
    map<A, A, A, A, A>(x.space(), turn_op<A>{which == 0 ? -direction : direction}, half_of(result, which),
                       half_of(x, which), half_of(x, 1 - which), for_each_head(cosines), for_each_head(sines));
  }
  return result;
}

template <class A>
variable rotary_variable(const variable& x, const array& cosines, const array& sines) {
  constexpr const char* operation = "nn::rotary";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, cosines);
  if (x.shape[3] % 2 != 0 || (cosines.shape[0] != x.shape[1] && cosines.shape[0] != 1)) {
    fail(error_kind::shape, operation, ": x is ", x.shape, " and there are ", cosines.shape[0],
         " positions, but it must be [B, T, H, D] with an even D, for T positions or one");
  }
  return recorded(turned<A>(x, cosines, sines, 1), {source_of(x)},
                  [cosines, sines](pullback& back) { back.give(0, turned<A>(back.take(), cosines, sines, -1)); });
}

}  // namespace gshard::detail
