#pragma once

#include <rocblas/rocblas.h>

#include <array>
#include <memory>
#include <span>
#include <type_traits>

#include "gshard/backend/executor.hpp"
#include "gshard/backend/gpu/column_major.hpp"

namespace gshard::detail {

inline void check_rocblas(rocblas_status status, const char* function) {
  if (status != rocblas_status_success) fail(error_kind::backend, function, ": ", rocblas_status_to_string(status));
}

class gpu_blas {
 public:
  static constexpr const char* name = "rocBLAS";

  explicit gpu_blas(executor& space) : space_(&space) {
    const gpu::stream stream = space.stream();
    rocblas_handle handle = nullptr;
    check_rocblas(rocblas_create_handle(&handle), "rocblas_create_handle");
    handle_.reset(handle);
    check_rocblas(rocblas_set_stream(handle, stream), "rocblas_set_stream");
    // Atomics, which are on by default, would let replicas that multiply the same matrices get different bits.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    check_rocblas(rocblas_set_atomics_mode(handle, rocblas_atomics_not_allowed), "rocblas_set_atomics_mode");
#pragma clang diagnostic pop
  }

  static constexpr bool has_relu(dtype /*type*/) { return false; }

  void strided(const column_major_gemm& g, int count, bool accumulate, bool /*with_relu*/) const {
    gpu::use_device(space_->device());
    const rocblas_datatype out = data_type(g.c.type);
    check_rocblas(rocblas_gemm_strided_batched_ex(
                      handle_.get(), operation(g.a), operation(g.b), g.m, g.n, g.k, g.scalar(true), g.a.data,
                      data_type(g.a.type), g.a.leading, g.a.batch_stride, g.b.data, data_type(g.b.type), g.b.leading,
                      g.b.batch_stride, g.scalar(accumulate), g.c.data, out, g.c.leading, g.c.batch_stride, g.c.data,
                      out, g.c.leading, g.c.batch_stride, count, data_type(accumulator_of(g.a.type)),
                      rocblas_gemm_algo_standard, 0, rocblas_gemm_flags_none),
                  "rocblas_gemm_strided_batched_ex");
  }

  /// rocBLAS has no call for products of different sizes.
  void grouped(std::span<const column_major_gemm> products, bool accumulate) const {
    for (const column_major_gemm& g : products) strided(g, 1, accumulate, false);
  }

 private:
  struct handle_deleter {
    void operator()(rocblas_handle handle) const { rocblas_destroy_handle(handle); }
  };

  static rocblas_datatype data_type(dtype type) {
#define GSHARD_ROW(x, id, T, A, name, safetensors, nccl, cuda, rocm) rocblas_datatype_##rocm,
    constexpr std::array types{GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )};
#undef GSHARD_ROW
    return types[static_cast<std::size_t>(type)];
  }

  static rocblas_operation operation(const blas_operand& m) {
    return m.transposed ? rocblas_operation_transpose : rocblas_operation_none;
  }

  executor* space_;
  std::unique_ptr<std::remove_pointer_t<rocblas_handle>, handle_deleter> handle_;
};

}  // namespace gshard::detail
