#pragma once

#include <array>

#include "gshard/backend/matrix.hpp"

namespace gshard::detail {

struct blas_operand {
  void* data;
  dtype type;
  bool transposed;
  int leading;
  index_t batch_stride;
};

/// c[m, n] = op(a)[m, k] · op(b)[k, n] in column-major order, as the GPU libraries take it.
struct column_major_gemm {
  int m;
  int n;
  int k;
  blas_operand a;
  blas_operand b;
  blas_operand c;

  /// A row-major matrix is its own transpose in column-major order, so a row-major c is made as bᵀ·aᵀ.
  static column_major_gemm of(const matrix_product& product, const std::array<index_t, 3>& batch_strides) {
    if (!product.c.row_major()) return of(product.transposed(), {batch_strides[1], batch_strides[0], batch_strides[2]});
    const auto operand = [](const matrix& x, index_t stride) {
      return blas_operand{x.data, x.type, !x.row_major(), static_cast<int>(x.leading()), stride};
    };
    return {static_cast<int>(product.c.columns),  static_cast<int>(product.c.rows),
            static_cast<int>(product.a.columns),  operand(product.b, batch_strides[1]),
            operand(product.a, batch_strides[0]), operand(product.c, batch_strides[2])};
  }

  /// The host address of 1 or 0 in the type of the sums.
  [[nodiscard]] const void* scalar(bool one) const {
    static constexpr std::array<float, 2> floats{0, 1};
    static constexpr std::array<double, 2> doubles{0, 1};
    return a.type == dtype::f64 ? static_cast<const void*>(&doubles[one ? 1 : 0]) : &floats[one ? 1 : 0];
  }
};

}  // namespace gshard::detail
