#pragma once

// One matrix product on one thread, by the library that CMake chose.

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <concepts>

#ifdef GSHARD_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#endif
#ifdef GSHARD_HAS_MKL
#include <mkl_cblas.h>
#elif defined(GSHARD_HAS_CBLAS)
#include <cblas.h>
#endif

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/matrix.hpp"
#include "gshard/base/element.hpp"
#include "gshard/base/error.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// The library that multiplies this floating-point type.
constexpr const char* gemm_name([[maybe_unused]] dtype type) {
#ifdef GSHARD_HAS_ONEDNN
  if (type != dtype::f64) return "oneDNN";
#endif
#ifdef GSHARD_HAS_CBLAS
  return "CBLAS";
#else
  return "Eigen";
#endif
}

/// Keeps a GEMM library that threads with OpenMP on the calling thread, where its pool would fight ours for the cores.
/// The runtime is looked up, because linking one could add a second beside the library's own.
class single_threaded_scope {
 public:
  single_threaded_scope() {
    if (set_threads() != nullptr) before_ = lookup<int()>("omp_get_max_threads")();
    if (before_ > 1) set_threads()(1);
  }
  single_threaded_scope(const single_threaded_scope&) = delete;
  single_threaded_scope& operator=(const single_threaded_scope&) = delete;
  ~single_threaded_scope() {
    if (before_ > 1) set_threads()(before_);
  }

 private:
  using setter = void(int);

  template <class Function>
  static Function* lookup(const char* name) {
    static auto* const function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
    return function;
  }
  static setter* set_threads() { return lookup<setter>("omp_set_num_threads"); }

  int before_ = 1;
};

template <class T>
void loop_gemm(const matrix<const T>& a, const matrix<const T>& b, const matrix<T>& c, bool accumulate) {
  for (index_t i = 0; i < c.rows; ++i) {
    for (index_t j = 0; j < c.columns && !accumulate; ++j) c(i, j) = 0;
    for (index_t k = 0; k < a.columns; ++k) {
      const T factor = a(i, k);
      for (index_t j = 0; j < c.columns; ++j) c(i, j) = add_op{}(c(i, j), multiply_op{}(factor, b(k, j)));
    }
  }
}

template <class T, class Use>
void with_eigen_map(const matrix<const T>& m, Use use) {
  using Eigen::Dynamic;
  const Eigen::OuterStride<> stride(m.leading());
  if (m.row_major()) {
    use(Eigen::Map<const Eigen::Matrix<T, Dynamic, Dynamic, Eigen::RowMajor>, 0, Eigen::OuterStride<>>(
        m.data, m.rows, m.columns, stride));
  } else {
    use(Eigen::Map<const Eigen::Matrix<T, Dynamic, Dynamic>, 0, Eigen::OuterStride<>>(m.data, m.rows, m.columns,
                                                                                      stride));
  }
}

template <class T>
void library_gemm(const matrix<const T>& a, const matrix<const T>& b, const matrix<T>& c, bool accumulate) {
#ifdef GSHARD_HAS_CBLAS
  if (!gemm_task<T, T>{a, b, c}.fits_in_int()) {
    return loop_gemm(a, b, c, accumulate);
  }
  const auto call = [&](auto gemm) {
    const auto order = [](const matrix<const T>& m) { return m.row_major() ? CblasNoTrans : CblasTrans; };
    const auto narrow = [](index_t n) { return static_cast<int>(n); };
    gemm(CblasRowMajor, order(a), order(b), narrow(c.rows), narrow(c.columns), narrow(a.columns), T{1}, a.data,
         narrow(a.leading()), b.data, narrow(b.leading()), accumulate ? T{1} : T{0}, c.data, narrow(c.leading()));
  };
  if constexpr (std::same_as<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
#else
  Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>, 0, Eigen::OuterStride<>> out(
      c.data, c.rows, c.columns, Eigen::OuterStride<>(c.leading()));
  if (!accumulate) out.setZero();
  with_eigen_map(
      a, [&](const auto& left) { with_eigen_map(b, [&](const auto& right) { out.noalias() += left * right; }); });
#endif
}

#ifdef GSHARD_HAS_ONEDNN
inline void library_gemm(const matrix<const float>& a, const matrix<const float>& b, const matrix<float>& c,
                         bool accumulate) {
  const dnnl_status_t status =
      dnnl_sgemm(a.row_major() ? 'N' : 'T', b.row_major() ? 'N' : 'T', c.rows, c.columns, a.columns, 1, a.data,
                 a.leading(), b.data, b.leading(), accumulate ? 1 : 0, c.data, c.leading());
  if (status != dnnl_success) fail(error_kind::backend, "gemm: dnnl_sgemm returned status ", status);
}

/// False, with nothing done, if the processor has no fast bfloat16 instructions or the product is too small to gain by
/// them. It is defined in backend/bfloat16_gemm.hpp.
template <class = void>
bool native_bfloat16_gemm(const matrix<const bfloat16>& a, const matrix<const bfloat16>& b, const matrix<float>& c,
                          bool accumulate);
#else
inline bool native_bfloat16_gemm(const matrix<const bfloat16>& /*a*/, const matrix<const bfloat16>& /*b*/,
                                 const matrix<float>& /*c*/, bool /*accumulate*/) {
  return false;
}
#endif

/// c = a·b, or c += a·b. Each matrix must suit GEMM, and none may be empty.
template <class T>
void host_gemm(const matrix<const T>& a, const matrix<const T>& b, const matrix<T>& c, bool accumulate) {
  if (!c.row_major()) return host_gemm(b.transposed(), a.transposed(), c.transposed(), accumulate);
  if constexpr (std::floating_point<T>) {
    constexpr index_t cheaper_than_a_call = 256;
    if (c.rows * c.columns * a.columns > cheaper_than_a_call) return library_gemm(a, b, c, accumulate);
  }
  loop_gemm(a, b, c, accumulate);
}

}  // namespace gshard::detail
