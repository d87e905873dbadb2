#pragma once

// One tile of a GEMM problem, on one thread: the choice of who multiplies it, and deep sums.

#include <algorithm>
#include <array>
#include <cstdint>

#include "gshard/backend/cpu/blas.hpp"
#include "gshard/backend/cpu/few_rows.hpp"
#include "gshard/backend/cpu/onednn_bfloat16.hpp"
#include "gshard/backend/cpu/panel_multiplier.hpp"

namespace gshard::detail {

enum class gemm_route : std::uint8_t { panels, few_rows, blas, native_bfloat16 };

/// The libraries get what they can take as it is, and are as fast at.
inline gemm_route route_for(const looped_product& looped, dtype factor_type, const kernel_set& kernels) {
  if (!looped.is_plain() || !is_floating(factor_type)) return gemm_route::panels;
  const matrix_product product = looped.plain();
  const auto& [a, b, c] = product;
  if (!product.suits_gemm()) return gemm_route::panels;
  if (has_few_rows(product)) return gemm_route::few_rows;
  if (factor_type == dtype::bf16 && suits_native_bfloat16(product)) return gemm_route::native_bfloat16;
  const bool is_one_type = a.type == factor_type && b.type == factor_type && c.type == factor_type;
  const index_t shortest = std::min({c.rows, c.columns, a.columns});
  const bool suits_panels = shortest >= 16 && product.flops() >= 1 << 20 &&
                            shortest < family_for(kernels, factor_type, nullptr).beats_libraries_below;
  return is_one_type && !suits_panels && suits_blas(product) ? gemm_route::blas : gemm_route::panels;
}

class tile_multiplier {
 public:
  tile_multiplier(executor& space, const gemm_problem& problem, gemm_route route)
      : space_(&space), problem_(&problem), route_(route), sum_type_(accumulator_of(problem.factor_type)) {}

  void run(const looped_product& tile) const {
    const bool is_too_deep = sum_type_ == dtype::f32 && tile.depth() > 4 * depth_per_block(tile.c);
    is_too_deep ? sum_in_blocks(tile) : multiply(tile, problem_->epilogue);
  }

 private:
  static void apply(map_routine routine, const matrix& x) {
    const view all = (x.row_major() ? x : x.transposed()).as_view();
    if (routine != nullptr) map_here(routine, nullptr, std::array{all, all});
  }

  [[nodiscard]] owned_matrix new_matrix(dtype type, index_t rows, index_t columns) const {
    const buffer owner = space_->allocate("gemm", rows * columns * bytes_of(type));
    return {owner, matrix::dense(unmarked(owner.get()), type, rows, columns)};
  }

  /// The matrix itself if it has the type, and else memory for it in the same storage order.
  [[nodiscard, gnu::noinline]] owned_matrix room_for(const matrix& x, dtype type) const {
    if (x.type == type) return {nullptr, x};
    if (x.row_major()) return new_matrix(type, x.rows, x.columns);
    const owned_matrix turned = new_matrix(type, x.columns, x.rows);
    return {turned.owner, turned.values.transposed()};
  }

  [[nodiscard, gnu::noinline]] owned_matrix converted(const matrix& x, dtype type) const {
    owned_matrix result = room_for(x, type);
    if (result.owner) move_matrix(result.values, x);
    return result;
  }

  /// A narrow type whose values the factors' type holds exactly is left for the kernel to widen.
  [[nodiscard]] owned_matrix rounded(const matrix& x) const {
    return converted(x, accumulator_of(x.type) == problem_->factor_type ? x.type : problem_->factor_type);
  }

  [[gnu::noinline]] void multiply(const looped_product& tile, const gemm_epilogue& epilogue) const {
    if (route_ == gemm_route::panels)
      return panel_multiplier(space_->kernels(), problem_->factor_type, epilogue, tile).run();
    const matrix_product given = tile.plain();
    const owned_matrix a = rounded(given.a);
    const owned_matrix b = rounded(given.b);
    const owned_matrix sums = epilogue.accumulate ? converted(given.c, sum_type_) : room_for(given.c, sum_type_);
    const matrix_product product{a.values, b.values, sums.values};
    if (route_ == gemm_route::few_rows)
      few_rows_gemm({converted(product.a, sum_type_).values, product.b, product.c}, epilogue.accumulate);
    if (route_ == gemm_route::native_bfloat16) native_bfloat16_gemm(product, epilogue.accumulate);
    if (route_ == gemm_route::blas) blas_gemm(product, epilogue.accumulate);
    apply(epilogue.activation, sums.values);
    if (sums.owner) move_matrix(given.c, sums.values);
  }

  /// How much of a product's depth one float may sum. Panels and a library's own blocks are short, but a library may
  /// sum a thin product one term at a time.
  [[nodiscard]] index_t depth_per_block(const looped_matrix& c) const {
    return route_ != gemm_route::panels && std::min(c.rows.count, c.columns.count) <= 16 ? 1024 : 16384;
  }

  /// Sums each block in float and the blocks in double, so that the error does not grow with the depth.
  void sum_in_blocks(const looped_product& tile) const {
    const index_t rows = tile.c.rows.count;
    const index_t columns = tile.c.columns.count;
    const owned_matrix totals = new_matrix(dtype::f64, rows, columns);
    const owned_matrix sums = new_matrix(dtype::f32, rows, columns);
    looped_mover& mover = panel_workspace::of_this_thread().mover;
    std::fill_n(as<double>(totals.values.data), rows * columns, 0.0);
    if (problem_->epilogue.accumulate) mover.gather({totals.values.data, dtype::f64, columns}, tile.c);
    const std::array sides{looped_side{{}, rows, columns}, looped_side{{}, columns, 1}};
    const index_t longest = depth_per_block(tile.c);
    for (index_t first = 0; first < tile.depth(); first += longest) {
      looped_product block = tile.depth_block(first, std::min(longest, tile.depth() - first));
      block.c = {sums.values.data, dtype::f32, {&sides.front(), 0, rows}, {&sides.back(), 0, columns}};
      multiply(block, {});
      map_here(routine_of<add_to_double_op, double, double, float>, nullptr,
               std::array{totals.values.as_view(), sums.values.as_view(), totals.values.as_view()});
    }
    move_matrix(sums.values, totals.values);
    apply(problem_->epilogue.activation, sums.values);
    mover.scatter(tile.c, {sums.values.data, dtype::f32, columns});
  }

  executor* space_;
  const gemm_problem* problem_;
  gemm_route route_;
  dtype sum_type_;
};

}  // namespace gshard::detail
