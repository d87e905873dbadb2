#pragma once

// One product of a GEMM problem, on one thread: conversions, the choice of a kernel, deep sums and the epilogue.

#include <algorithm>
#include <array>

#include "gshard/backend/cpu/blas.hpp"
#include "gshard/backend/cpu/few_rows.hpp"
#include "gshard/backend/gemm.hpp"

#ifdef GSHARD_HAS_ONEDNN
#include "gshard/backend/cpu/onednn_bfloat16.hpp"
#endif

namespace gshard::detail {

class tile_multiplier {
 public:
  tile_multiplier(executor& space, const gemm_problem& problem)
      : space_(&space), problem_(&problem), sum_type_(accumulator_of(problem.factor_type)) {}

  void run(const matrix_product& tile) const {
    const gemm_epilogue& epilogue = problem_->epilogue;
    const owned_matrix sums = epilogue.accumulate ? converted(tile.c, sum_type_) : room_for(tile.c, sum_type_);
    const matrix_product product{tile.a, tile.b, sums.values};
    if (is_too_deep(product)) {
      sum_in_blocks(product);
    } else {
      for (index_t i = 0; i < passes(); ++i) multiply(pass_of(product, i), epilogue.accumulate || i > 0);
    }
    if (epilogue.activation != nullptr) {
      map_matrices(epilogue.activation, std::array{product.c, tile.c});
    } else if (sums.owner) {
      convert(product.c, tile.c);
    }
  }

 private:
  static constexpr index_t passes_per_block = 256;

  [[nodiscard]] index_t passes() const { return problem_->depth.size(); }

  [[nodiscard]] matrix_product pass_of(const matrix_product& product, index_t i) const {
    const auto offsets = problem_->depth.at(i);
    return product.moved({offsets[0], offsets[1], 0});
  }

  /// The last is the output, and they have one shape and storage order.
  template <std::size_t N>
  static void map_matrices(map_routine routine, const std::array<matrix, N>& operands) {
    std::array<view, N> views;
    for (std::size_t i = 0; i < N; ++i)
      views[i] = (operands.back().row_major() ? operands[i] : operands[i].transposed()).as_view();
    map_here(routine, nullptr, views);
  }

  /// Between a narrow type and dense accumulators it needs no map, which would cost more to set up than a small
  /// product.
  static void convert(const matrix& from, const matrix& to) {
    const bool widens = to.type == accumulator_of(from.type);
    const matrix& narrow = widens ? from : to;
    const matrix& wide = widens ? to : from;
    if (!narrow.row_major()) return convert(from.transposed(), to.transposed());
    if (wide.type != accumulator_of(narrow.type) || !wide.row_major() || wide.leading() != wide.columns)
      return map_matrices(conversion_routine(to.type, from.type), std::array{from, to});
    const run_mover move = widens ? gatherer_of(narrow.type) : scatterer_of(narrow.type);
    if (narrow.columns == 1) return move(to.data, from.data, narrow.row_stride, narrow.rows);
    if (narrow.row_stride == narrow.columns) return move(to.data, from.data, 1, narrow.rows * narrow.columns);
    for (index_t row = 0; row < narrow.rows; ++row)
      move(to.row_block(row, 1).data, from.row_block(row, 1).data, 1, narrow.columns);
  }

  /// The matrix itself if it has the type, and else memory for it in the same storage order.
  [[nodiscard, gnu::noinline]] owned_matrix room_for(const matrix& x, dtype type) const {
    if (x.type == type) return {nullptr, x};
    const buffer owner = space_->allocate("gemm", x.rows * x.columns * bytes_of(type));
    return {
        owner,
        {unmarked(owner.get()), type, x.rows, x.columns, x.row_major() ? x.columns : 1, x.row_major() ? 1 : x.rows}};
  }

  [[nodiscard, gnu::noinline]] owned_matrix converted(const matrix& x, dtype type) const {
    owned_matrix result = room_for(x, type);
    if (result.owner) convert(x, result.values);
    return result;
  }

  /// A narrow type whose values the factors' type holds exactly is left for the kernel to widen.
  [[nodiscard]] owned_matrix rounded(const matrix& x) const {
    return converted(x, accumulator_of(x.type) == problem_->factor_type ? x.type : problem_->factor_type);
  }

  [[gnu::noinline]] void multiply(const matrix_product& product, bool accumulate) const {
    const owned_matrix a = rounded(product.a);
    const owned_matrix b = rounded(product.b);
#ifdef GSHARD_HAS_ONEDNN
    if (problem_->factor_type == dtype::bf16 && !has_few_rows({a.values, b.values, product.c}) &&
        native_bfloat16_gemm({a.values, b.values, product.c}, accumulate))
      return;
#endif
    if (has_few_rows({a.values, b.values, product.c}))
      return few_rows_gemm({converted(a.values, sum_type_).values, b.values, product.c}, accumulate);
    widen_and_multiply({a.values, b.values, product.c}, accumulate);
  }

  /// Workers share operands, so each widens only a slab of the depth at a time.
  void widen_and_multiply(const matrix_product& product, bool accumulate) const {
    const auto& [a, b, c] = product;
    if (a.type == sum_type_ && b.type == sum_type_) return blas_gemm(product, accumulate);
    constexpr index_t slab_elements = index_t{1} << 20;
    constexpr index_t least_depth = 512;  // or reading and writing c would show
    const index_t slab = std::max(least_depth, slab_elements / (c.rows + c.columns));
    for (index_t first = 0; first < a.columns; first += slab) {
      const index_t count = std::min(slab, a.columns - first);
      blas_gemm({converted(a.column_block(first, count), sum_type_).values,
                 converted(b.row_block(first, count), sum_type_).values, c},
                accumulate || first > 0);
    }
  }

  /// How much of a product's depth one float may sum. A library's own blocks are short, but it may sum a thin product
  /// one term at a time.
  static index_t depth_per_block(const matrix& c) { return std::min(c.rows, c.columns) <= 16 ? 1024 : 16384; }

  [[nodiscard]] bool is_too_deep(const matrix_product& product) const {
    return sum_type_ == dtype::f32 &&
           (passes() > passes_per_block || passes() * product.a.columns > 4 * depth_per_block(product.c));
  }

  /// Sums each block in float and the blocks in double, so that the error does not grow with the depth.
  void sum_in_blocks(const matrix_product& product) const {
    const matrix& c = product.c;
    const bool accumulate = problem_->epilogue.accumulate;
    const owned_matrix totals = accumulate ? converted(c, dtype::f64) : room_for(c, dtype::f64);
    if (!accumulate) std::fill_n(as<double>(totals.values.data), c.rows * c.columns, 0.0);
    const auto add_block = [&] {
      map_matrices(routine_of<add_to_double_op, double, double, float>, std::array{totals.values, c, totals.values});
    };
    const index_t longest = depth_per_block(c);
    const index_t calls_per_block = std::clamp<index_t>(longest / product.a.columns, 1, passes_per_block);
    index_t calls = 0;
    for (index_t i = 0; i < passes(); ++i) {
      const matrix_product pass = pass_of(product, i);
      for (index_t first = 0; first < pass.a.columns; first += longest) {
        const index_t count = std::min(longest, pass.a.columns - first);
        multiply({pass.a.column_block(first, count), pass.b.row_block(first, count), c}, calls % calls_per_block != 0);
        if (++calls % calls_per_block == 0) add_block();
      }
    }
    if (calls % calls_per_block != 0) add_block();
    convert(totals.values, c);
  }

  executor* space_;
  const gemm_problem* problem_;
  dtype sum_type_;
};

}  // namespace gshard::detail
