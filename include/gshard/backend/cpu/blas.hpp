#pragma once

// One product of accumulators on one thread, by the library that CMake chose.

#ifdef GSHARD_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#endif
#ifdef GSHARD_HAS_MKL
#include <mkl_cblas.h>
#elif defined(GSHARD_HAS_CBLAS)
#include <cblas.h>
#endif

#include <concepts>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/matrix.hpp"
#include "gshard/base/error.hpp"
#include "gshard/base/impl/with_type.hpp"

#ifndef GSHARD_HAS_CBLAS
#include "gshard/base/impl/eigen.hpp"
#endif

namespace gshard::detail {

template <class T>
void loop_gemm(const matrix_product product, bool accumulate) {
  const auto& [a, b, c] = product;
  for (index_t i = 0; i < c.rows; ++i) {
    T* const sums = c.at<T>(i, 0);
    for (index_t j = 0; j < c.columns && !accumulate; ++j) sums[j] = 0;
    for (index_t k = 0; k < a.columns; ++k) {
      const T factor = *a.at<T>(i, k);
      for (index_t j = 0; j < c.columns; ++j) sums[j] = add_op{}(sums[j], multiply_op{}(factor, *b.at<T>(k, j)));
    }
  }
}

#ifdef GSHARD_HAS_CBLAS

template <class T>
void library_gemm(const matrix_product& product, bool accumulate) {
  if (!product.fits_in_int()) return loop_gemm<T>(product, accumulate);
  const auto call = [&](auto multiply) {
    const auto& [a, b, c] = product;
    const auto order = [](const matrix& m) { return m.row_major() ? CblasNoTrans : CblasTrans; };
    const auto narrow = [](index_t n) { return static_cast<int>(n); };
    multiply(CblasRowMajor, order(a), order(b), narrow(c.rows), narrow(c.columns), narrow(a.columns), T{1},
             as<T>(a.data), narrow(a.leading()), as<T>(b.data), narrow(b.leading()), accumulate ? T{1} : T{0},
             as<T>(c.data), narrow(c.leading()));
  };
  if constexpr (std::same_as<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

#else

template <class T, int Order>
auto eigen_map(const matrix& m) {
  return Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Order>, 0, Eigen::OuterStride<>>(
      as<T>(m.data), m.rows, m.columns, Eigen::OuterStride<>(m.leading()));
}

template <class T>
void library_gemm(const matrix_product& product, bool accumulate) {
  auto out = eigen_map<T, Eigen::RowMajor>(product.c);
  if (!accumulate) out.setZero();
  const auto in_its_order = [](const matrix& m, const auto& use) {
    m.row_major() ? use(eigen_map<T, Eigen::RowMajor>(m)) : use(eigen_map<T, Eigen::ColMajor>(m));
  };
  in_its_order(product.a, [&](const auto& left) {
    in_its_order(product.b, [&](const auto& right) { out.noalias() += left * right; });
  });
}

#endif

#ifdef GSHARD_HAS_ONEDNN
template <>
inline void library_gemm<float>(const matrix_product& product, bool accumulate) {
  const auto& [a, b, c] = product;
  const dnnl_status_t status = dnnl_sgemm(a.row_major() ? 'N' : 'T', b.row_major() ? 'N' : 'T', c.rows, c.columns,
                                          a.columns, 1, as<float>(a.data), a.leading(), as<float>(b.data), b.leading(),
                                          accumulate ? 1 : 0, as<float>(c.data), c.leading());
  if (status != dnnl_success) fail(error_kind::backend, "gemm: dnnl_sgemm returned status ", status);
}
#endif

/// c = a·b, or c += a·b.
inline void blas_gemm(const matrix_product& given, bool accumulate) {
  const matrix_product product = given.c.row_major() ? given : given.transposed();
  with_accumulator(product.c.type, [&]<class A>(A /*type*/) {
    if constexpr (std::floating_point<A>) {
      constexpr index_t cheaper_than_a_call = 512;
      if (product.flops() > cheaper_than_a_call) return library_gemm<A>(product, accumulate);
    }
    loop_gemm<A>(product, accumulate);
  });
}

}  // namespace gshard::detail
