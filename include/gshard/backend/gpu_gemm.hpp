#pragma once

#include <algorithm>
#include <climits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gshard/backend/map.hpp"
#include "gshard/backend/matrix.hpp"
#ifdef KOKKOS_ENABLE_CUDA
#include "gshard/backend/cuda_gemm.hpp"
#else
#include "gshard/backend/hip_gemm.hpp"
#endif

namespace gshard::detail {

inline gpu_blas& blas_of(executor& space) {
  if (!space.blas) space.blas = std::make_shared<gpu_blas>(space);
  return *space.blas;
}

/// One element of a product per work item, for the integers and the sizes that the libraries do not take.
template <class T, class Out>
struct product_kernel {
  gemm_task<T, Out> task;
  strided_loops<3> batch;
  strided_loops<2> depth;
  gemm_ending ending;

  GSHARD_FUNCTION void operator()(index_t item) const {
    using A = long_sum_t<T>;
    const index_t column = item % task.c.columns;
    const index_t row = item / task.c.columns % task.c.rows;
    const auto start = batch.at(item / task.c.columns / task.c.rows);
    Out& result = task.c.moved(start[2])(row, column);
    A total = ending == gemm_ending::add ? convert<A>(result) : 0;
    for (index_t pass = 0; pass < depth.size(); ++pass) {
      const auto shift = depth.at(pass);
      const matrix<const T> a = task.a.moved(start[0] + shift[0]);
      const matrix<const T> b = task.b.moved(start[1] + shift[1]);
      for (index_t k = 0; k < a.columns; ++k) {
        total = add_op{}(total, multiply_op{}(convert<A>(a(row, k)), convert<A>(b(k, column))));
      }
    }
    result = convert<Out>(ending == gemm_ending::relu && total < 0 ? 0 : total);
  }
};

/// The innermost batch loop is one strided call.
template <class T, class Out>
void launch_batch(executor& space, const gemm_task<T, Out>& task, const strided_loops<3>& batch,
                  const strided_loops<2>& depth, gemm_ending ending) {
  if constexpr (floating_element<T>) {
    strided_loops<3> outer = batch;
    const auto inner = outer.take_innermost();
    if (task.fits_in_int()) {
      constexpr index_t most_per_call = 65535;  // what a grid's third dimension holds
      for (index_t i = 0; i < outer.size(); ++i) {
        for (index_t first = 0; first < inner.extent; first += most_per_call) {
          for (index_t pass = 0; pass < depth.size(); ++pass) {
            auto at = outer.at(i);
            for (std::size_t m = 0; m < 3; ++m) at[m] += first * inner.strides[m] + (m < 2 ? depth.at(pass)[m] : 0);
            blas_of(space).strided(column_major_gemm::of(task.moved(at), inner.strides),
                                   static_cast<int>(std::min(most_per_call, inner.extent - first)),
                                   pass > 0 ? gemm_ending::add : ending);
          }
        }
      }
      return;
    }
  }
  space.engine::for_each(batch.size() * task.c.rows * task.c.columns, 0,
                         product_kernel<T, Out>{task, batch, depth, ending});
}

/// Equal products at equal distances, which a fixed capacity gives, are one strided batch.
template <class T>
std::optional<strided_loops<3>> as_batch(std::span<const gemm_task<T, T>> tasks) {
  if (tasks.empty()) return std::nullopt;
  const auto& first = tasks.front();
  const auto distances = [&](const gemm_task<T, T>& to) {
    return std::array<index_t, 3>{to.a.data - first.a.data, to.b.data - first.b.data, to.c.data - first.c.data};
  };
  strided_loops<3> batch;
  batch.nest({std::ssize(tasks), distances(tasks[tasks.size() > 1 ? 1 : 0])});
  for (index_t i = 0; const auto& task : tasks) {
    const bool alike =
        task.a.rows == first.a.rows && task.a.columns == first.a.columns && task.b.columns == first.b.columns;
    if (!alike || distances(task) != batch.at(i++)) return std::nullopt;
  }
  return batch;
}

template <class T>
void launch_group(executor& space, std::span<const gemm_task<T, T>> tasks, bool accumulate) {
  const gemm_ending ending = accumulate ? gemm_ending::add : gemm_ending::store;
  if (const auto batch = as_batch(tasks)) return launch_batch(space, tasks.front(), *batch, {}, ending);
  std::vector<column_major_gemm> calls;
  for (const auto& part : tasks) {
    if (part.fits_in_int()) {
      calls.push_back(column_major_gemm::of(part, {}));
    } else {
      launch_batch(space, part, {}, {}, ending);
    }
  }
  if (!calls.empty()) blas_of(space).grouped(calls, ending);
}

}  // namespace gshard::detail
