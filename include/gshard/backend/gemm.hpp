#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "gshard/backend/host_gemm.hpp"
#include "gshard/backend/map.hpp"

namespace gshard::detail {

/// c = a·b, in accumulators.
template <class T>
struct gemm_task {
  matrix<const T> a;
  matrix<const T> b;
  matrix<accumulator_t<T>> c;

  /// One of `parts` blocks along the result's longer side.
  [[nodiscard]] gemm_task part(index_t index, index_t parts) const {
    const index_t length = std::max(c.rows, c.columns);
    const index_t block = ceil_div(ceil_div(length, parts), pack_length) * pack_length;
    const index_t first = index * block < length ? index * block : 0;
    const index_t count = std::clamp<index_t>(length - index * block, 0, block);
    if (c.rows >= c.columns) return {a.row_block(first, count), b, c.row_block(first, count)};
    return {a, b.column_block(first, count), c.column_block(first, count)};
  }
};

/// A float copy of a bfloat16 matrix, in the same storage order.
class widened_matrix {
 public:
  widened_matrix(executor& space, const matrix<const bfloat16>& narrow)
      : owner_(space.allocate("gemm", narrow.rows * narrow.columns * bytes_of(dtype::f32))) {
    const matrix<const bfloat16> rows = narrow.row_major() ? narrow : narrow.transposed();
    auto* wide = as<float>(owner_.get());
    for (index_t i = 0; i < rows.rows; ++i) {
      for (index_t at = 0; at < rows.columns; at += pack_length) {
        const index_t count = pack_count(rows.columns - at);
        store(load(&rows(i, at), count), wide + i * rows.columns + at, count);
      }
    }
    wide_ = {wide, rows.rows, rows.columns, rows.columns, 1};
    if (!narrow.row_major()) wide_ = wide_.transposed();
  }

  [[nodiscard]] const matrix<const float>& get() const { return wide_; }

 private:
  buffer owner_;
  matrix<const float> wide_;
};

/// Runs `count` products, each the sum over `depth` of its shifted operands. Few products are cut up among the workers.
template <class T>
void run_gemms(executor& space, index_t count, index_t flops_each, function_ref<gemm_task<T>(index_t)> task_at,
               const strided_loops<2>& depth) {
  const index_t workers = space.workers();
  const index_t parts = workers == 1 || count % workers == 0 || count >= 4 * workers ? 1 : workers;
  constexpr index_t flops_per_element_touched = 32;
  space.for_ranges(count * parts, flops_each / parts / flops_per_element_touched, [&](index_t first, index_t last) {
    const single_threaded_scope one_thread;
    for (index_t item = first; item < last; ++item) {
      const auto [a, b, c] = task_at(item / parts).part(item % parts, parts);
      if (c.rows == 0 || c.columns == 0) continue;
      for (index_t i = 0; i < depth.size(); ++i) {
        const auto [in_a, in_b] = depth.at(i);
        if constexpr (std::same_as<T, bfloat16>) {
          host_gemm(widened_matrix(space, a.moved(in_a)).get(), widened_matrix(space, b.moved(in_b)).get(), c, i > 0);
        } else {
          host_gemm(a.moved(in_a), b.moved(in_b), c, i > 0);
        }
      }
    }
  });
}

/// The same product at every offset of `batch`, whose operands are a, b and c.
template <class T>
void batched_gemm(executor& space, const gemm_task<T>& task, const strided_loops<3>& batch,
                  const strided_loops<2>& depth) {
  const auto task_at = [&](index_t i) {
    const auto [in_a, in_b, in_c] = batch.at(i);
    return gemm_task<T>{task.a.moved(in_a), task.b.moved(in_b), task.c.moved(in_c)};
  };
  run_gemms<T>(space, batch.size(), 2 * task.c.rows * task.c.columns * task.a.columns * depth.size(), task_at, depth);
}

/// Rows offsets[g] up to offsets[g + 1] of a are multiplied by the b that lies g·b_stride further on.
template <class T>
void grouped_gemm(executor& space, const gemm_task<T>& task, index_t b_stride, std::span<const index_t> offsets) {
  const auto groups = static_cast<index_t>(offsets.size()) - 1;
  const auto task_at = [&](index_t group) {
    const index_t first = offsets[static_cast<std::size_t>(group)];
    const index_t rows = offsets[static_cast<std::size_t>(group) + 1] - first;
    return gemm_task<T>{task.a.row_block(first, rows), task.b.moved(group * b_stride), task.c.row_block(first, rows)};
  };
  const index_t flops = 2 * task.c.rows * task.c.columns * task.a.columns;
  run_gemms<T>(space, groups, flops / std::max<index_t>(groups, 1), task_at, {});
}

}  // namespace gshard::detail
