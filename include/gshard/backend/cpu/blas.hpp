#pragma once

// One product of floats or doubles on one thread, by the library that CMake chose.

#ifdef GSHARD_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#endif
#ifdef GSHARD_HAS_MKL
#include <mkl_cblas.h>
#elif defined(GSHARD_HAS_CBLAS)
#include <cblas.h>
#endif

#include "gshard/backend/matrix.hpp"
#include "gshard/base/error.hpp"

namespace gshard::detail {

inline constexpr index_t cheaper_than_a_call = 512;

template <class T>
void loop_gemm(const matrix_product product, bool accumulate) {
  const auto& [a, b, c] = product;
  for (index_t i = 0; i < c.rows; ++i) {
    T* const sums = c.at<T>(i, 0);
    for (index_t j = 0; j < c.columns && !accumulate; ++j) sums[j] = 0;
    for (index_t k = 0; k < a.columns; ++k) {
      const T factor = *a.at<T>(i, k);
      for (index_t j = 0; j < c.columns; ++j) sums[j] += factor * *b.at<T>(k, j);
    }
  }
}

#ifdef GSHARD_HAS_CBLAS
template <class T, class Multiply>
void call_cblas(Multiply multiply, const matrix_product& product, bool accumulate) {
  const auto& [a, b, c] = product;
  const auto order = [](const matrix& m) { return m.row_major() ? CblasNoTrans : CblasTrans; };
  const auto narrow = [](index_t n) { return static_cast<int>(n); };
  multiply(CblasRowMajor, order(a), order(b), narrow(c.rows), narrow(c.columns), narrow(a.columns), T{1}, as<T>(a.data),
           narrow(a.leading()), as<T>(b.data), narrow(b.leading()), accumulate ? T{1} : T{0}, as<T>(c.data),
           narrow(c.leading()));
}
#endif

inline bool suits_blas(const matrix_product& product) {
  if (is_narrow(product.c.type)) return false;
  if (product.flops() <= cheaper_than_a_call) return true;
#ifdef GSHARD_HAS_ONEDNN
  if (product.c.type == dtype::f32) return true;
#endif
#ifdef GSHARD_HAS_CBLAS
  return product.fits_in_int();
#else
  return false;
#endif
}

/// c = a·b, or c += a·b, for a product that suits it or a part of one.
inline void blas_gemm(const matrix_product& given, bool accumulate) {
  const matrix_product product = given.c.row_major() ? given : given.transposed();
  const bool is_float = product.c.type == dtype::f32;
  if (product.flops() <= cheaper_than_a_call)
    return is_float ? loop_gemm<float>(product, accumulate) : loop_gemm<double>(product, accumulate);
#ifdef GSHARD_HAS_ONEDNN
  if (const auto& [a, b, c] = product; is_float) {
    const dnnl_status_t status = dnnl_sgemm(a.row_major() ? 'N' : 'T', b.row_major() ? 'N' : 'T', c.rows, c.columns,
                                            a.columns, 1, as<float>(a.data), a.leading(), as<float>(b.data),
                                            b.leading(), accumulate ? 1 : 0, as<float>(c.data), c.leading());
    if (status != dnnl_success) fail(error_kind::backend, "gemm: dnnl_sgemm returned status ", status);
    return;
  }
#endif
#ifdef GSHARD_HAS_CBLAS
  is_float ? call_cblas<float>(cblas_sgemm, product, accumulate) : call_cblas<double>(cblas_dgemm, product, accumulate);
#endif
}

}  // namespace gshard::detail
