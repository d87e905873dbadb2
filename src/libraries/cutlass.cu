// CUTLASS's grouped GEMM for Hopper, with the sizes, addresses and strides of its products on the device.

#include "gshard/backend/gpu/cutlass.hpp"

#include <cuda_runtime.h>
#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

namespace gshard::detail {
namespace {

using by_rows = cutlass::layout::RowMajor;
using by_columns = cutlass::layout::ColumnMajor;
using sizes = cute::Shape<int, int, int>;

template <class T, class OrderOfA, class OrderOfB>
struct grouped_kernel {
  using tile = cute::Shape<cute::_128, cute::_256, cute::_64>;
  using cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
  static constexpr int alignment = 8;

  using epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, tile, cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, T, by_rows*, alignment, T, by_rows*, alignment,
      cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative,
      cutlass::epilogue::fusion::LinearCombination<T, float>>::CollectiveOp;

  using main_loop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, T, OrderOfA*, alignment, T, OrderOfB*, alignment, float,
      tile, cluster, cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename epilogue::SharedStorage)>,
      cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>::CollectiveOp;

  using type = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<sizes>, main_loop, epilogue>;
};

int attribute_of(int device, cudaDeviceAttr what) {
  int value = 0;
  return cudaDeviceGetAttribute(&value, what, device) == cudaSuccess ? value : 0;
}

/// Of a matrix's three strides, two are constants that take no room.
template <class Strides>
Strides* as_strides(std::int64_t* leading) {
  static_assert(sizeof(Strides) == sizeof(*leading));
  return reinterpret_cast<Strides*>(leading);
}

template <class T, class OrderOfA, class OrderOfB>
cutlass::Status run(const grouped_product& product, int device, cudaStream_t stream,
                    function_ref<void*(std::size_t)> workspace) {
  using kernel = typename grouped_kernel<T, OrderOfA, OrderOfB>::type;
  using gemm = cutlass::gemm::device::GemmUniversalAdapter<kernel>;
  static_assert(sizeof(sizes) == 3 * sizeof(*product.sizes));
  const auto read_only = [&](std::size_t m) {
    return const_cast<const T**>(reinterpret_cast<T**>(product.addresses[m]));
  };

  typename gemm::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  arguments.problem_shape = {product.count, reinterpret_cast<sizes*>(product.sizes), nullptr};
  arguments.mainloop.ptr_A = read_only(0);
  arguments.mainloop.dA = as_strides<typename kernel::InternalStrideA>(product.leading[0]);
  arguments.mainloop.ptr_B = read_only(1);
  arguments.mainloop.dB = as_strides<typename kernel::InternalStrideB>(product.leading[1]);
  arguments.epilogue.ptr_C = read_only(2);
  arguments.epilogue.dC = as_strides<typename kernel::InternalStrideC>(product.leading[2]);
  arguments.epilogue.ptr_D = reinterpret_cast<T**>(product.addresses[2]);
  arguments.epilogue.dD = as_strides<typename kernel::InternalStrideD>(product.leading[2]);
  arguments.epilogue.thread.alpha = 1;
  arguments.epilogue.thread.beta = product.accumulate ? 1 : 0;  // at 0, c is not read
  arguments.hw_info.device_id = device;
  arguments.hw_info.sm_count = attribute_of(device, cudaDevAttrMultiProcessorCount);

  if (const cutlass::Status status = gemm::can_implement(arguments); status != cutlass::Status::kSuccess) return status;
  return gemm().run(arguments, workspace(gemm::get_workspace_size(arguments)), stream);
}

template <class T>
cutlass::Status run_in_order(const grouped_product& product, int device, cudaStream_t stream,
                             function_ref<void*(std::size_t)> workspace) {
  if (!product.is_row_major[0]) return run<T, by_columns, by_rows>(product, device, stream, workspace);
  if (!product.is_row_major[1]) return run<T, by_rows, by_columns>(product, device, stream, workspace);
  return run<T, by_rows, by_rows>(product, device, stream, workspace);
}

}  // namespace

bool cutlass_runs_on(int device) { return attribute_of(device, cudaDevAttrComputeCapabilityMajor) == 9; }

const char* run_cutlass(const grouped_product& product, int device, void* stream,
                        function_ref<void*(std::size_t)> workspace) {
  const auto multiply = product.is_bfloat16 ? run_in_order<cutlass::bfloat16_t> : run_in_order<cutlass::half_t>;
  const cutlass::Status status = multiply(product, device, static_cast<cudaStream_t>(stream), workspace);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

}  // namespace gshard::detail
