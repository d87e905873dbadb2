#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>

#include "gshard/backend/packed_form.hpp"
#include "gshard/backend/view.hpp"

namespace gshard::detail {

/// Strides count elements.
struct matrix {
  std::byte* data = nullptr;
  dtype type = dtype::f32;
  index_t rows = 0;
  index_t columns = 0;
  index_t row_stride = 0;
  index_t column_stride = 0;
  packed_form packed = {};  // NOLINT(readability-redundant-member-init): so that a caller may leave it out

  static matrix dense(std::byte* data, dtype type, index_t rows, index_t columns) {
    return {data, type, rows, columns, columns, 1};
  }

  [[nodiscard]] bool row_major() const { return columns == 1 || column_stride == 1; }
  [[nodiscard]] bool suits_gemm() const { return row_major() || rows == 1 || row_stride == 1; }

  [[nodiscard]] matrix transposed() const {
    return {data,
            type,
            columns,
            rows,
            column_stride,
            row_stride,
            {packed.format, !packed.is_transposed, packed.panel_columns}};
  }

  [[nodiscard]] matrix moved(index_t offset) const {
    return {data + offset * bytes_of(type), type, rows, columns, row_stride, column_stride, packed};
  }

  [[nodiscard]] matrix row_block(index_t first, index_t count) const {
    return {moved(first * row_stride).data, type, count, columns, row_stride, column_stride};
  }

  [[nodiscard]] matrix column_block(index_t first, index_t count) const {
    return transposed().row_block(first, count).transposed();
  }

  /// BLAS checks the leading dimension even of a single row or column, where the stride means nothing.
  [[nodiscard]] index_t leading() const {
    return row_major() ? std::max(row_stride, columns) : std::max(column_stride, rows);
  }

  [[nodiscard]] view as_view() const { return {data, type, {rows, columns}, {row_stride, column_stride}}; }

  [[nodiscard]] GSHARD_FUNCTION index_t offset_of(index_t row, index_t column) const {
    return row * row_stride + column * column_stride;
  }

  template <class T>
  [[nodiscard]] T* at(index_t row, index_t column) const {
    return as<T>(data) + offset_of(row, column);
  }
};

/// c = a·b.
struct matrix_product {
  matrix a;
  matrix b;
  matrix c;

  [[nodiscard]] matrix_product moved(const std::array<index_t, 3>& by) const {
    return {a.moved(by[0]), b.moved(by[1]), c.moved(by[2])};
  }

  /// cᵀ = bᵀ·aᵀ.
  [[nodiscard]] matrix_product transposed() const { return {b.transposed(), a.transposed(), c.transposed()}; }

  [[nodiscard]] bool suits_gemm() const { return a.suits_gemm() && b.suits_gemm() && c.suits_gemm(); }
  [[nodiscard]] index_t flops() const { return 2 * c.rows * c.columns * a.columns; }

  [[nodiscard]] bool fits_in_int() const {
    return std::max({c.rows, c.columns, a.columns, a.leading(), b.leading(), c.leading()}) <= INT_MAX;
  }
};

}  // namespace gshard::detail
