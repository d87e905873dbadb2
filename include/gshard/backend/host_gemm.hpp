#pragma once

// Shares matrix products out among a rank's workers on the CPU.

#include <algorithm>
#include <span>
#include <vector>

#include "gshard/backend/cpu_blas.hpp"
#include "gshard/backend/few_rows.hpp"
#include "gshard/backend/map.hpp"

namespace gshard::detail {

/// One of `parts` blocks along the result's longer side.
template <class T, class Out>
gemm_task<T, Out> part_of(const gemm_task<T, Out>& task, index_t index, index_t parts) {
  const auto& [a, b, c] = task;
  const index_t length = std::max(c.rows, c.columns);
  const index_t block = ceil_div(ceil_div(length, parts), pack_length) * pack_length;
  const index_t first = index * block < length ? index * block : 0;
  const index_t count = std::clamp<index_t>(length - index * block, 0, block);
  if (c.rows >= c.columns) return {a.row_block(first, count), b, c.row_block(first, count)};
  return {a, b.column_block(first, count), c.column_block(first, count)};
}

/// Between matrices of one shape and storage order.
template <class To, class From>
void convert_matrix(const matrix<To>& to, const matrix<From>& from) {
  if (!to.row_major() || !from.row_major()) return convert_matrix(to.transposed(), from.transposed());
  for (index_t i = 0; i < to.rows; ++i) {
    for (index_t at = 0; at < to.columns; at += pack_length) {
      const index_t count = pack_count(to.columns - at);
      store(load(&from(i, at), count), &to(i, at), count);
    }
  }
}

/// Room for a bfloat16 matrix as floats, in the same storage order.
struct float_matrix {
  buffer owner;
  matrix<float> values;

  template <class T>
  float_matrix(executor& space, const matrix<T>& model)
      : owner(space.allocate("gemm", model.rows * model.columns * bytes_of(dtype::f32))),
        values{as<float>(unmarked(owner.get())), model.rows, model.columns, model.row_major() ? model.columns : 1,
               model.row_major() ? 1 : model.rows} {}

  [[nodiscard]] matrix<const float> filled_from(const matrix<const bfloat16>& narrow) const {
    convert_matrix(values, narrow);
    return values.read_only();
  }
};

/// On this thread.
template <class T, class A>
void multiply_matrices(executor& space, const matrix<const T>& a, const matrix<const T>& b, const matrix<A>& c,
                       bool accumulate) {
  if constexpr (floating_element<T>) {
    if (has_few_rows(b, c)) return few_rows_gemm(a, b, c, accumulate);
  }
  if constexpr (!std::same_as<T, bfloat16>) {
    host_gemm(a, b, c, accumulate);
  } else if (!native_bfloat16_gemm(a, b, c, accumulate)) {
    host_gemm(float_matrix(space, a).filled_from(a), float_matrix(space, b).filled_from(b), c, accumulate);
  }
}

/// How much of a product's depth, and how many of its passes, one float may sum. A library's own blocks are short,
/// but it may sum a thin product one term at a time.
inline index_t depth_per_block(index_t rows, index_t columns) { return std::min(rows, columns) <= 16 ? 1024 : 16384; }
inline constexpr index_t passes_per_block = 256;

template <class T>
bool is_too_deep(const gemm_task<T, float>& task, index_t passes) {
  return passes > passes_per_block || passes * task.a.columns > 4 * depth_per_block(task.c.rows, task.c.columns);
}

/// Sums each block in float and the blocks in double, so that the error does not grow with the depth.
template <class T>
void multiply_in_blocks(executor& space, const gemm_task<T, float>& task, const strided_loops<2>& depth,
                        bool accumulate) {
  const matrix<float> c = task.c.row_major() ? task.c : task.c.transposed();
  const buffer owner = space.allocate("gemm", c.rows * c.columns * bytes_of(dtype::f64));
  const matrix<double> totals{as<double>(unmarked(owner.get())), c.rows, c.columns, c.columns, 1};
  std::fill_n(totals.data, c.rows * c.columns, 0.0);
  const auto add_block = [&] {
    for (index_t i = 0; i < c.rows; ++i) {
      for (index_t at = 0; at < c.columns; at += pack_length) {
        const index_t count = pack_count(c.columns - at);
        const pack<double> block = pack_of<double>(load(&c(i, at), count));
        store(apply_to_packs(add_op{}, load(&totals(i, at), count), block), &totals(i, at), count);
      }
    }
  };
  if (accumulate) add_block();
  const index_t longest = depth_per_block(c.rows, c.columns);
  const index_t calls_per_block = std::clamp<index_t>(longest / task.a.columns, 1, passes_per_block);
  index_t calls = 0;
  for (index_t i = 0; i < depth.size(); ++i) {
    const auto pass = task.moved({depth.at(i)[0], depth.at(i)[1], 0});
    for (index_t first = 0; first < pass.a.columns; first += longest) {
      const index_t count = std::min(longest, pass.a.columns - first);
      multiply_matrices(space, pass.a.column_block(first, count), pass.b.row_block(first, count), task.c,
                        calls % calls_per_block != 0);
      if (++calls % calls_per_block == 0) add_block();
    }
  }
  if (calls % calls_per_block != 0) add_block();
  convert_matrix(c, totals);
}

/// One product, summed over `depth`, on this thread.
template <class T, class Out>
void run_gemm(executor& space, const gemm_task<T, Out>& task, const strided_loops<2>& depth, bool accumulate) {
  if constexpr (std::same_as<Out, bfloat16>) {
    const float_matrix sums(space, task.c);
    if (accumulate) convert_matrix(sums.values, task.c);
    run_gemm(space, gemm_task<T, float>{task.a, task.b, sums.values}, depth, accumulate);
    convert_matrix(task.c, sums.values);
  } else {
    if constexpr (std::same_as<Out, float>) {
      if (is_too_deep(task, depth.size())) return multiply_in_blocks(space, task, depth, accumulate);
    }
    for (index_t i = 0; i < depth.size(); ++i) {
      const auto [a, b, c] = task.moved({depth.at(i)[0], depth.at(i)[1], 0});
      multiply_matrices(space, a, b, c, accumulate || i > 0);
    }
  }
}

template <class T, class Out>
void run_gemms(executor& space, index_t count, index_t flops_each, function_ref<gemm_task<T, Out>(index_t)> task_at,
               const strided_loops<2>& depth, bool accumulate) {
  constexpr index_t flops_per_element_touched = 32;
  space.for_ranges(count, flops_each / flops_per_element_touched, [&](index_t first, index_t last) {
    const single_threaded_scope one_thread;
    for (index_t item = first; item < last; ++item) {
      const auto task = with_addresses_unmarked(task_at(item));
      if (task.c.rows > 0 && task.c.columns > 0) run_gemm(space, task, depth, accumulate);
    }
  });
}

/// With so many products for each worker, the last one to finish holds up the rest but little.
inline constexpr index_t products_per_worker = 4;

/// A few products are cut up, so that every worker has some.
template <class T, class Out>
void launch_batch(executor& space, const gemm_task<T, Out>& task, const strided_loops<3>& batch,
                  const strided_loops<2>& depth, gemm_ending ending) {
  const index_t workers = space.workers();
  const index_t parts = batch.size() % workers == 0 || batch.size() >= products_per_worker * workers ? 1 : workers;
  const auto task_at = [&](index_t i) { return part_of(task.moved(batch.at(i / parts)), i % parts, parts); };
  run_gemms<T, Out>(space, batch.size() * parts, task.flops() * depth.size() / parts, task_at, depth,
                    ending == gemm_ending::add);
}

/// All the products are one job. A large one, such as a hot expert's, is cut up.
template <class T>
void launch_group(executor& space, std::span<const gemm_task<T, T>> tasks, bool accumulate) {
  const index_t workers = space.workers();
  index_t flops = 0;
  for (const auto& task : tasks) flops += task.flops();
  std::vector<gemm_task<T, T>> tiles;
  for (const auto& task : tasks) {
    const index_t parts = std::min(workers, ceil_div(task.flops(), ceil_div(flops, products_per_worker * workers)));
    for (index_t i = 0; i < parts; ++i) tiles.push_back(part_of(task, i, parts));
  }
  const auto tile_at = [&](index_t i) { return tiles[static_cast<std::size_t>(i)]; };
  run_gemms<T, T>(space, std::ssize(tiles), flops / std::ssize(tiles), tile_at, {}, accumulate);
}

}  // namespace gshard::detail
