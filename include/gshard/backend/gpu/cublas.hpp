#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/backend/gpu/column_major.hpp"
#include "gshard/base/impl/environment.hpp"

namespace gshard::detail {

inline void check_cublas(cublasStatus_t status, const char* function) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(error_kind::backend, function, ": ", cublasGetStatusString(status));
}

struct pointer_table_kernel {
  static constexpr std::size_t most = 256;  // so that the functor fits in a kernel's arguments

  std::array<const void*, most> pointers;
  const void** table;

  GSHARD_FUNCTION void operator()(index_t i) const { table[i] = pointers[static_cast<std::size_t>(i)]; }
};

/// Strided batches by cuBLASLt, and groups by cuBLAS. Sums are kept in float or double throughout.
class gpu_blas {
 public:
  static constexpr const char* name = "cuBLAS";

  explicit gpu_blas(executor& space)
      : space_(&space), stream_(space.stream()), workspace_(space.allocate("gemm", workspace_bytes)) {
    cublasHandle_t handle = nullptr;
    check_cublas(cublasCreate(&handle), "cublasCreate");
    handle_.reset(handle);
    check_cublas(cublasSetStream(handle, stream_), "cublasSetStream");
    check_cublas(cublasSetWorkspace(handle, workspace_.get(), workspace_bytes), "cublasSetWorkspace");
    check_cublas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "cublasSetMathMode");
  }

  static constexpr bool has_relu(dtype type) { return type != dtype::f64; }

  void strided(const column_major_gemm& g, int count, bool accumulate, bool with_relu) const {
    cublasLtMatmulDescOpaque_t product{};
    check_cublas(cublasLtMatmulDescInit(&product, compute_type(g), data_type(accumulator_of(g.a.type))),
                 "cublasLtMatmulDescInit");
    set(cublasLtMatmulDescSetAttribute, &product, CUBLASLT_MATMUL_DESC_TRANSA, operation(g.a));
    set(cublasLtMatmulDescSetAttribute, &product, CUBLASLT_MATMUL_DESC_TRANSB, operation(g.b));
    if (with_relu) {
      set(cublasLtMatmulDescSetAttribute, &product, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
    }
    auto a = layout(g.a, g.m, g.k, count);
    auto b = layout(g.b, g.k, g.n, count);
    auto c = layout(g.c, g.m, g.n, count);

    cublasLtMatmulPreferenceOpaque_t wishes{};
    check_cublas(cublasLtMatmulPreferenceInit(&wishes), "cublasLtMatmulPreferenceInit");
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t what, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, &wishes, what, value);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{workspace_bytes});
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(g.a));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(g.b));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(g.c));
    wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(g.c));

    const auto handle = reinterpret_cast<cublasLtHandle_t>(handle_.get());  // a cuBLAS handle holds one
    const gpu::stream stream = space_->stream();
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    check_cublas(cublasLtMatmulAlgoGetHeuristic(handle, &product, &a, &b, &c, &c, &wishes, 1, &best, &found),
                 "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0) fail(error_kind::backend, "cuBLASLt has no kernel for ", g.m, " x ", g.n, " x ", g.k);
    check_cublas(cublasLtMatmul(handle, &product, g.scalar(true), g.a.data, &a, g.b.data, &b, g.scalar(accumulate),
                                g.c.data, &c, g.c.data, &c, &best.algo, workspace_.get(), workspace_bytes, stream),
                 "cublasLtMatmul");
  }

  /// The products share their types. Their sizes are read on the host, and their addresses on the device.
  void grouped(std::span<const column_major_gemm> products, bool accumulate) const {
    // The grouped kernels may use vector loads, and cannot see the addresses to find out whether they can.
    const auto aligned = [](const column_major_gemm& g) {
      return std::min({alignment(g.a), alignment(g.b), alignment(g.c)}) >= 16;
    };
    if (!fill_the_gpu(products) && std::ranges::all_of(products, aligned) && in_one_call(products, accumulate)) return;
    for (const column_major_gemm& g : products) strided(g, 1, accumulate, false);
  }

 private:
  /// Products that are large enough to do that one at a time get faster kernels than a grouped call has.
  static bool fill_the_gpu(std::span<const column_major_gemm> products) {
    constexpr double enough_flops = 4e9;
    double flops = 0;
    for (const column_major_gemm& g : products) flops += 2.0 * g.m * g.n * g.k;
    return flops >= enough_flops * static_cast<double>(products.size());
  }

  /// False if cuBLAS has no grouped kernel for them.
  [[nodiscard]] bool in_one_call(std::span<const column_major_gemm> products, bool accumulate) const {
    const std::size_t count = products.size();
    const std::size_t row = count + count % 2;  // so that each of the three arrays is aligned to 16 bytes
    std::vector<const void*> pointers(3 * row);
    std::array<std::vector<cublasOperation_t>, 2> operations;
    std::array<std::vector<int>, 6> sizes;  // m, n, k, and the three leading dimensions
    for (std::size_t i = 0; i < count; ++i) {
      const column_major_gemm& g = products[i];
      const std::array matrices{g.a, g.b, g.c};
      const std::array extents{g.m, g.n, g.k};
      for (std::size_t m = 0; m < 3; ++m) {
        pointers[m * row + i] = matrices[m].data;
        sizes[m].push_back(extents[m]);
        sizes[3 + m].push_back(matrices[m].leading);
        if (m < 2) operations[m].push_back(operation(matrices[m]));
      }
    }
    const buffer on_device = device_table(pointers);
    void* const* table = as<void*>(on_device.get());
    const column_major_gemm& g = products.front();
    const std::vector<float> float_ones(count, 1);
    const std::vector<double> double_ones(count, 1);
    const std::vector<double> zeros(count, 0);  // all bits clear, so they serve as floats too
    const void* ones = g.a.type == dtype::f64 ? static_cast<const void*>(double_ones.data()) : float_ones.data();
    const std::vector<int> one_each(count, 1);
    gpu::use_device(space_->device());
    const cublasStatus_t status = cublasGemmGroupedBatchedEx(
        handle_.get(), operations[0].data(), operations[1].data(), sizes[0].data(), sizes[1].data(), sizes[2].data(),
        ones, table, data_type(g.a.type), sizes[3].data(), table + row, data_type(g.b.type), sizes[4].data(),
        accumulate ? ones : zeros.data(), table + 2 * row, data_type(g.c.type), sizes[5].data(),
        static_cast<int>(count), one_each.data(), compute_type(g));
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "cublasGemmGroupedBatchedEx");
    return status == CUBLAS_STATUS_SUCCESS;
  }

  static constexpr index_t workspace_bytes = index_t{32} << 20;  // what NVIDIA advises for Hopper

  struct handle_deleter {
    void operator()(cublasHandle_t handle) const { cublasDestroy(handle); }
  };

  template <class Setter, class Target, class Attribute, class Value>
  static void set(Setter setter, Target* target, Attribute what, Value value) {
    check_cublas(setter(target, what, &value, sizeof(value)), "setting an attribute of cuBLASLt");
  }

  static cudaDataType_t data_type(dtype type) {
#define GSHARD_ROW(x, id, T, A, name, safetensors, nccl, cuda, ...) cuda,
    constexpr std::array types{GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )};
#undef GSHARD_ROW
    return types[static_cast<std::size_t>(type)];
  }

  [[nodiscard]] cublasComputeType_t compute_type(const column_major_gemm& g) const {
    if (g.a.type == dtype::f64) return CUBLAS_COMPUTE_64F;
    return g.a.type == dtype::f32 && tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }

  static cublasOperation_t operation(const blas_operand& m) { return m.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }

  /// In bytes, of every column of every matrix in the batch, up to the 256 that cuBLASLt assumes.
  static std::uint32_t alignment(const blas_operand& m) {
    const auto steps = static_cast<std::uintptr_t>((m.leading | m.batch_stride) * bytes_of(m.type));
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(m.data) | steps | 256U;
    return static_cast<std::uint32_t>(bits & (~bits + 1));
  }

  /// Of a matrix that has these sizes once it is transposed, if it is to be.
  static cublasLtMatrixLayoutOpaque_t layout(const blas_operand& m, int rows, int columns, int count) {
    cublasLtMatrixLayoutOpaque_t result{};
    check_cublas(
        cublasLtMatrixLayoutInit(&result, data_type(m.type), static_cast<std::uint64_t>(m.transposed ? columns : rows),
                                 static_cast<std::uint64_t>(m.transposed ? rows : columns), m.leading),
        "cublasLtMatrixLayoutInit");
    set(cublasLtMatrixLayoutSetAttribute, &result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, std::int32_t{count});
    set(cublasLtMatrixLayoutSetAttribute, &result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        std::int64_t{m.batch_stride});
    return result;
  }

  // The addresses travel as a kernel's arguments, since a copy from the host would wait for the stream.
  [[nodiscard]] buffer device_table(std::span<const void* const> pointers) const {
    buffer table = space_->allocate("gemm", static_cast<index_t>(pointers.size_bytes()));
    for (std::size_t first = 0; first < pointers.size(); first += pointer_table_kernel::most) {
      const auto some = pointers.subspan(first, std::min(pointer_table_kernel::most, pointers.size() - first));
      pointer_table_kernel kernel{{}, as<const void*>(table.get()) + first};
      std::ranges::copy(some, kernel.pointers.begin());
      space_->for_each(std::ssize(some), 0, kernel);
    }
    return table;
  }

  executor* space_;
  gpu::stream stream_;
  buffer workspace_;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, handle_deleter> handle_;
  bool tf32_ = switch_setting("GSHARD_TF32").value_or(false);
};

}  // namespace gshard::detail
