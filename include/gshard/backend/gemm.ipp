#pragma once

// What every backend's GEMM shares: empty products, counting, and dry runs.

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/backend/gpu/group_table.hpp"
#include "gshard/backend/packing.hpp"

#ifdef GSHARD_DETAIL_GPU
#include "gshard/backend/gpu/gemm.ipp"
#else
#include "gshard/backend/cpu/gemm.ipp"
#endif

namespace gshard::detail {

inline work_done work_of(const gemm_problem& problem) {
  work_done total{0, 0, problem.factor_type};
  const auto times = static_cast<double>(problem.batch.size());
  for (const auto& [a, b, c] : problem.group) {
    const auto m = static_cast<double>(c.rows);
    const auto n = static_cast<double>(c.columns);
    const double k = static_cast<double>(a.columns) * static_cast<double>(problem.depth.size());
    const auto width = [](const matrix& x) {
      const packing format = x.packed.format;
      return static_cast<double>(column_bytes_of(format, x.type)) / static_cast<double>(block_depth_of(format, x.type));
    };
    total.bytes += times * ((m * width(a) + n * width(b)) * k + m * n * width(c));
    total.flops += times * 2 * m * n * k;
  }
  return total;
}

/// A product with nothing to sum, such as an idle expert's gradient, is zero.
inline void finish_empty_sum(executor& space, const gemm_problem& problem, const matrix& c) {
  for (index_t i = 0; i < problem.batch.size(); ++i) {
    const view result = c.moved(problem.batch.at(i)[2]).as_view();
    if (!problem.epilogue.accumulate) clear(space, result);
    if (problem.epilogue.activation != nullptr)
      run_map(space, problem.epilogue.activation, nullptr, std::array{result, result});
  }
}

/// An accelerator's library takes factors of one type, so one that has another is converted first. The copy keeps its
/// strides. A CPU converts each tile when it needs it.
inline scratch convert_factor(executor& space, const gemm_problem& problem, std::span<matrix_product> group,
                              std::size_t which) {
  const auto factor_of = [which](matrix_product& product) -> matrix& { return which == 0 ? product.a : product.b; };
  const matrix& first = factor_of(group.front());
  if (first.type == problem.factor_type || first.packed) return {};
  const index_t last_pass =
      problem.batch.at(problem.batch.size() - 1)[which] + problem.depth.at(problem.depth.size() - 1)[which];
  const auto extent = [&](const matrix& x) { return last_pass + x.offset_of(x.rows - 1, x.columns - 1) + 1; };
  index_t total = 0;
  for (matrix_product& product : group) total += extent(factor_of(product));
  scratch copies(space, "gemm", problem.factor_type, {total});
  for (index_t at = 0; matrix_product & product : group) {
    matrix& x = factor_of(product);
    const view place = copies.data.slice(0, at, extent(x));
    copy_converting(space, place, view::dense(x.data, x.type, place.shape));
    x.data = place.data;
    x.type = place.type;
    at += place.size();
  }
  return copies;
}

/// Each slab gives some of the result's columns.
inline void multiply_unpacked(executor& space, gemm_problem problem, const matrix_product& product) {
  const auto& [a, b, c] = product;
  const index_t slab_elements = index_t{1} << (space.tiles_for_cache() ? 19 : 26);
  constexpr index_t least_columns = 256;  // or reading a again for each would show
  const index_t slab = std::max<index_t>(slab_elements / b.rows / least_columns, 1) * least_columns;
  const bool is_exact = !b.packed.is_quantised() && b.type == problem.factor_type;
  for (index_t first = 0; first < c.columns; first += slab) {
    const index_t count = std::min(slab, c.columns - first);
    const scratch memory(space, "gemm", is_exact ? b.type : dtype::f32, {b.rows * count});
    const matrix values = b.packed.is_transposed
                              ? matrix::dense(memory.data.data, memory.data.type, count, b.rows).transposed()
                              : matrix::dense(memory.data.data, memory.data.type, b.rows, count);
    unpack_matrix(space, values, b, 0, first);
    const std::array part{matrix_product{a, values, c.column_block(first, count)}};
    problem.group = part;
    gemm(space, problem);
  }
}

/// A bias and its gradients are thin products, and so is one of a single row. The guarded build follows a GPU's rule
/// for 16 bits, and cuts wider types too, so that tests in double take this path.
GSHARD_DETAIL_INLINE bool takes_cuts(const gemm_problem& problem) {
  const auto& [a, b, c] = problem.group.front();
  return suits_group_table(problem) || std::min({c.rows, c.columns, a.columns}) <= 1 ||
         (!on_gpu && !is_narrow(problem.factor_type));
}

inline void gemm_with_cuts(executor& space, gemm_problem problem) {
  std::array whole{problem.group.front()};
  const auto& [a, b, c] = whole.front();
  const device_cuts& cuts = problem.cuts;
  if (c.rows == 0 || c.columns == 0) return;
  problem.group = whole;
  gemm_problem parts = problem;
  parts.batch.nest({cuts.count, {0, cuts.along_depth ? 0 : cuts.stride, 0}});
  std::array<scratch, 2> copies;
  if (a.columns > 0) copies = {convert_factor(space, parts, whole, 0), convert_factor(space, parts, whole, 1)};
  work_done work = work_of(problem);
  work.bytes += static_cast<double>((cuts.count - 1) * cuts.stride * bytes_of((cuts.along_depth ? c : b).type));
  space.count(work);
  if (!space.is_dry()) launch_cut_gemm(space, problem);
  if (problem.epilogue.activation != nullptr)
    run_map(space, problem.epilogue.activation, nullptr, std::array{c.as_view(), c.as_view()});
}

GSHARD_DETAIL_INLINE void gemm(executor& space, const gemm_problem& problem) {
  if (problem.cuts.offsets != nullptr) return gemm_with_cuts(space, problem);
  std::vector<matrix_product> group;
  for (const matrix_product& product : problem.group) {
    if (product.c.rows == 0 || product.c.columns == 0 || problem.batch.size() == 0) continue;
    if (product.a.columns == 0 || problem.depth.size() == 0) {
      finish_empty_sum(space, problem, product.c);
    } else if (product.b.packed && !multiplies_packed(problem, product)) {
      multiply_unpacked(space, problem, product);
    } else {
      group.push_back(product);
    }
  }
  if (group.empty()) return;
  std::array<scratch, 2> copies;
  if (!space.tiles_for_cache())
    copies = {convert_factor(space, problem, group, 0), convert_factor(space, problem, group, 1)};
  gemm_problem ready = problem;
  ready.group = group;
  space.count(work_of(ready));
  if (!space.is_dry()) launch_gemm(space, ready);
}

}  // namespace gshard::detail
