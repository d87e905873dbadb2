#pragma once

// CUTLASS's grouped GEMM for Hopper. It needs compiler flags that Kokkos's forbid, so src/libraries/cutlass.cu defines
// these functions apart from the rest.

#include <array>
#include <cstddef>
#include <cstdint>

#include "gshard/base/function_ref.hpp"

namespace gshard::detail {

/// c = a·b for each of `count` parts, in 16-bit floats with a row-major c. The arrays are on the device.
struct grouped_product {
  std::array<void**, 3> addresses{};  // of a, b and c
  std::array<std::int64_t*, 3> leading{};
  std::int32_t* sizes = nullptr;  // [count, 3]: rows, columns and depth
  int count = 0;
  bool is_bfloat16 = false;
  std::array<bool, 2> is_row_major{};  // of a and b, at least one of which is
  bool accumulate = false;
};

bool cutlass_runs_on(int device);

/// Queues the products on a stream of the current device. It gives null, or what went wrong.
const char* run_cutlass(const grouped_product& product, int device, void* stream,
                        function_ref<void*(std::size_t bytes)> workspace);

}  // namespace gshard::detail
