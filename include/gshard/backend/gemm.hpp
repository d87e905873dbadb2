#pragma once

// Matrix products by the backend's libraries, counted for traces and skipped in a dry run.

#include <span>

#include "gshard/backend/platform.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu_gemm.hpp"
#else
#include "gshard/backend/host_gemm.hpp"
#endif

namespace gshard::detail {

/// Of `count` such products, each summed over `passes`.
template <class T, class Out>
work_done work_of(const gemm_task<T, Out>& task, index_t count = 1, index_t passes = 1) {
  const auto m = static_cast<double>(task.c.rows);
  const auto n = static_cast<double>(task.c.columns);
  const double k = static_cast<double>(task.a.columns) * static_cast<double>(passes);
  const auto times = static_cast<double>(count);
  return {times * ((m + n) * k * sizeof(T) + m * n * sizeof(Out)), times * 2 * m * n * k, dtype_of<T>};
}

template <class T>
work_done work_of(std::span<const gemm_task<T, T>> tasks) {
  work_done total{0, 0, dtype_of<T>};
  for (const auto& task : tasks) {
    total.bytes += work_of(task).bytes;
    total.flops += work_of(task).flops;
  }
  return total;
}

/// The same product at every offset of `batch`, summed over `depth`.
template <class T, class Out>
void batched_gemm(executor& space, const gemm_task<T, Out>& task, const strided_loops<3>& batch,
                  const strided_loops<2>& depth, bool accumulate = false) {
  space.count(work_of(task, batch.size(), depth.size()));
  if (!space.is_dry()) launch_batch(space, task, batch, depth, accumulate ? gemm_ending::add : gemm_ending::store);
}

/// Products of different sizes, none of them empty, whose matrices have the same strides.
template <class T>
void grouped_gemm(executor& space, std::span<const gemm_task<T, T>> tasks, bool accumulate) {
  if (tasks.empty()) return;
  space.count(work_of(tasks));
  if (!space.is_dry()) launch_group(space, tasks, accumulate);
}

/// c = relu(a·b). False, with nothing done, unless one call can do it. The CPU's libraries have no such call, and a
/// product that is still in the cache needs none.
template <class T>
bool grouped_gemm_with_relu([[maybe_unused]] executor& space, [[maybe_unused]] std::span<const gemm_task<T, T>> tasks) {
#ifdef GSHARD_DETAIL_GPU
  if (const auto batch = gpu_blas::has_relu(dtype_of<T>) ? as_batch(tasks) : std::nullopt) {
    space.count(work_of(tasks));
    if (!space.is_dry()) launch_batch(space, tasks.front(), *batch, {}, gemm_ending::relu);
    return true;
  }
#endif
  return false;
}

}  // namespace gshard::detail
