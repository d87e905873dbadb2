#pragma once

// How a matrix product is described to each GEMM library.

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <utility>

#include "gshard/base/element.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

template <class T>
struct matrix {
  T* data = nullptr;
  index_t rows = 0;
  index_t columns = 0;
  index_t row_stride = 0;
  index_t column_stride = 0;

  [[nodiscard]] bool row_major() const { return columns == 1 || column_stride == 1; }
  [[nodiscard]] bool suits_gemm() const { return row_major() || rows == 1 || row_stride == 1; }
  [[nodiscard]] matrix<const T> read_only() const { return {data, rows, columns, row_stride, column_stride}; }
  [[nodiscard]] matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  [[nodiscard]] GSHARD_FUNCTION matrix moved(index_t offset) const {
    return {data + offset, rows, columns, row_stride, column_stride};
  }
  [[nodiscard]] matrix row_block(index_t first, index_t count) const {
    return {data + first * row_stride, count, columns, row_stride, column_stride};
  }
  [[nodiscard]] matrix column_block(index_t first, index_t count) const {
    return transposed().row_block(first, count).transposed();
  }

  /// BLAS checks the leading dimension even of a single row or column, where the stride means nothing.
  [[nodiscard]] index_t leading() const {
    return row_major() ? std::max(row_stride, columns) : std::max(column_stride, rows);
  }

  GSHARD_FUNCTION T& operator()(index_t row, index_t column) const {
    return data[row * row_stride + column * column_stride];
  }
};

/// c = a·b. The sums are accumulators, and Out is that type or T.
template <class T, class Out>
struct gemm_task {
  matrix<const T> a;
  matrix<const T> b;
  matrix<Out> c;

  [[nodiscard]] gemm_task moved(const std::array<index_t, 3>& by) const {
    return {a.moved(by[0]), b.moved(by[1]), c.moved(by[2])};
  }

  [[nodiscard]] index_t flops() const { return 2 * c.rows * c.columns * a.columns; }

  [[nodiscard]] bool fits_in_int() const {
    return std::max({c.rows, c.columns, a.columns, a.leading(), b.leading(), c.leading()}) <= INT_MAX;
  }
};

/// What is done with a product. Only a GPU's library has a ReLU.
enum class gemm_ending : std::uint8_t { store, add, relu };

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
  template <class T, class Out>
  static column_major_gemm of(const gemm_task<T, Out>& task, std::array<index_t, 3> batch_strides) {
    const auto operand = []<class U>(const matrix<U>& x, index_t stride) {
      using element = std::remove_const_t<U>;
      return blas_operand{const_cast<element*>(x.data), dtype_of<element>, !x.row_major(),
                          static_cast<int>(x.leading()), stride};
    };
    if (!task.c.row_major()) {
      std::swap(batch_strides[0], batch_strides[1]);
      return of(gemm_task<T, Out>{task.b.transposed(), task.a.transposed(), task.c.transposed()}, batch_strides);
    }
    return {static_cast<int>(task.c.columns),  static_cast<int>(task.c.rows),     static_cast<int>(task.a.columns),
            operand(task.b, batch_strides[1]), operand(task.a, batch_strides[0]), operand(task.c, batch_strides[2])};
  }

  /// The host address of 1 or 0 in the type of the sums.
  [[nodiscard]] const void* scalar(bool one) const {
    static constexpr std::array<float, 2> floats{0, 1};
    static constexpr std::array<double, 2> doubles{0, 1};
    return a.type == dtype::f64 ? static_cast<const void*>(&doubles[one ? 1 : 0]) : &floats[one ? 1 : 0];
  }
};

}  // namespace gshard::detail
