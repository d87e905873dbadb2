#pragma once

#include <algorithm>
#include <climits>
#include <memory>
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

  GSHARD_FUNCTION void operator()(index_t item) const {
    using A = accumulator_t<T>;
    const index_t column = item % task.c.columns;
    const index_t row = item / task.c.columns % task.c.rows;
    const auto start = batch.at(item / task.c.columns / task.c.rows);
    A total = 0;
    for (index_t pass = 0; pass < depth.size(); ++pass) {
      const auto shift = depth.at(pass);
      const matrix<const T> a = task.a.moved(start[0] + shift[0]);
      const matrix<const T> b = task.b.moved(start[1] + shift[1]);
      for (index_t k = 0; k < a.columns; ++k) {
        total = add_op{}(total, multiply_op{}(widened(a(row, k)), widened(b(k, column))));
      }
    }
    task.c.moved(start[2])(row, column) = convert<Out>(total);
  }
};

/// The same product at every offset of `batch`, summed over `depth`. The innermost batch loop is one strided call.
template <class T, class Out>
void batched_gemm(executor& space, const gemm_task<T, Out>& task, const strided_loops<3>& batch,
                  const strided_loops<2>& depth) {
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
                                   static_cast<int>(std::min(most_per_call, inner.extent - first)), pass > 0);
          }
        }
      }
      return;
    }
  }
  space.for_each(batch.size() * task.c.rows * task.c.columns, 0, product_kernel<T, Out>{task, batch, depth});
}

/// Products of different sizes, none of them empty, whose matrices have the same strides. Equal ones at equal
/// distances, which a fixed capacity gives, are one strided batch.
template <class T>
void grouped_gemm(executor& space, std::span<const gemm_task<T, T>> tasks) {
  if (tasks.empty()) return;
  const auto& first = tasks.front();
  const auto distances = [&](const gemm_task<T, T>& to) {
    return std::array<index_t, 3>{to.a.data - first.a.data, to.b.data - first.b.data, to.c.data - first.c.data};
  };
  strided_loops<3> batch;
  batch.nest({std::ssize(tasks), distances(tasks[tasks.size() > 1 ? 1 : 0])});
  bool regular = true;
  for (index_t i = 0; const auto& task : tasks) {
    regular = regular && task.a.rows == first.a.rows && task.a.columns == first.a.columns &&
              task.b.columns == first.b.columns && distances(task) == batch.at(i++);
  }
  if (regular) return batched_gemm(space, first, batch, {});
  std::vector<column_major_gemm> calls;
  for (const auto& part : tasks) {
    if (part.fits_in_int()) {
      calls.push_back(column_major_gemm::of(part, {}));
    } else {
      batched_gemm(space, part, {}, {});
    }
  }
  if (!calls.empty()) blas_of(space).grouped(calls);
}

}  // namespace gshard::detail
