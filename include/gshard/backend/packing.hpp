#pragma once

// To and from the panels of a packed matrix. The plain side may be float, bfloat16 or float16, with any strides.

#include "gshard/backend/executor.hpp"
#include "gshard/backend/panel_layout.hpp"

namespace gshard::detail {

/// Fills `packed` from a matrix of the same shape, quantising if its format says so.
void pack_matrix(executor& space, const matrix& packed, const matrix& values);

/// Fills `values` with the values from this row and column on, which are multiples of 64.
void unpack_matrix(executor& space, const matrix& values, const matrix& packed, index_t first_row = 0,
                   index_t first_column = 0);

/// Fills the i-th row of `values` with row `indices[i] - first_index` of a matrix that was packed transposed, or with
/// zeros if it has no such row.
void unpack_rows(executor& space, const matrix& values, const matrix& packed, const index_t* indices,
                 index_t first_index);

/// Moves a quantised matrix to or from a form that no backend decides. That has the matrix's dimensions, with blocks in
/// place of the depth, and then the bytes of one column's block.
void move_blocks(executor& space, const matrix& packed, std::byte* blocks, bool into_panels);

}  // namespace gshard::detail
