#pragma once

#include "gshard/backend/map.hpp"
#include "gshard/ops/create.hpp"
#include "gshard/ops/impl/create.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE index_t first_position(const array& x, const dims& strides) {
  index_t first = 0;
  for (int d = 0; d < strides.size(); ++d) first += x.local.offset[d] * strides[d];
  return first;
}

template <class T>
struct position_as {
  GSHARD_FUNCTION T operator()(index_t position) const { return convert<T>(position); }
};

template <class T>
void fill_positions(const array& out, const dims& strides) {
  generate<T>(out, strides, position_as<T>{});
}

template <class A>
void fill_array(const array& out, A value) {
  fill(out.space(), out.data(), value);
}

}  // namespace gshard::detail
