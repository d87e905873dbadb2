#pragma once

#include "gshard/backend/panel_layout.hpp"
#include "gshard/core/packed.hpp"

namespace gshard::detail {

inline index_t matrix_count(const array& x) { return product(x.local.shape, 0, x.shape.size() - 2); }

/// One of this rank's matrices, counted from its first, whether they are packed or not.
inline matrix matrix_of(const array& x, index_t index) {
  const index_t rows = x.local.shape[x.shape.size() - 2];
  matrix result = matrix::dense(x.storage.get(), x.type, rows, x.local.shape.back());
  result.packed = x.packed;
  result.data += index * (x.packed ? panel_layout(result).bytes() : rows * result.columns * bytes_of(x.type));
  return result;
}

}  // namespace gshard::detail
