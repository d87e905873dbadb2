#pragma once

#include "gshard/nn/impl/stray_rows.hpp"
#include "gshard/nn/stray_rows.hpp"

namespace gshard::detail {

struct padding_marks {
  const bool* padding;
  index_t length;
  index_t first;  // of this rank's positions

  GSHARD_FUNCTION bool operator()(index_t b, index_t t) const { return padding[b * length + first + t]; }
};

template <class T>
variable without_stray_padding(const char* operation, const variable& x, const array& padding) {
  if (padding.ranks != x.ranks || padding.shape != dims{x.shape[0], x.shape[1]}) return x;
  const operation_span span(x, operation);
  return {without_stray_rows<T>(operation, x, padding_marks{padding.values<bool>(), x.shape[1], x.local.offset[1]}),
          x.id};
}

}  // namespace gshard::detail
