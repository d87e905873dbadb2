#pragma once

// Shares matrix products out among a rank's workers.

#include <algorithm>
#include <vector>

#include "gshard/backend/cpu/single_thread.hpp"
#include "gshard/backend/cpu/tile.hpp"
#include "gshard/backend/gemm.hpp"
#include "gshard/backend/plain_product.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE int panel_columns(const executor& space) {
  return static_cast<int>(space.kernels().f32.panel_columns);
}

GSHARD_DETAIL_INLINE bool multiplies_packed(const gemm_problem& problem, const matrix_product& product) {
  const matrix& b = product.b;
  constexpr index_t rows_worth_unpacking = 64;
  const bool is_for_amx = problem.factor_type == dtype::bf16 && b.type == dtype::bf16 && !b.packed.is_quantised() &&
                          product.c.rows * problem.batch.size() >= rows_worth_unpacking && has_amx();
  return !b.packed.is_transposed && accumulator_of(problem.factor_type) == dtype::f32 && !is_for_amx;
}

struct gemm_tile {
  const folded_product* product;
  gemm_route route;
  index_t first_row, rows, first_column, columns;
};

/// Appends about `parts` tiles, or more if that is too few for their rows to fit in the buffers.
inline void add_tiles(std::vector<gemm_tile>& tiles, const folded_product& folded, gemm_route route, index_t parts) {
  const looped_product whole = folded.at(0);
  const index_t rows = whole.c.rows.count;
  const index_t columns = whole.c.columns.count;
  index_t down = route == gemm_route::panels ? ceil_div(rows, panel_multiplier::most_rows) : 1;
  index_t across = 1;
  // Tiles side by side each read a again, and those one above another b, which costs little if it is packed.
  const index_t columns_worth_a_row = whole.packed != nullptr ? 16 : 1;
  while (down * across < parts || (down * across % parts != 0 && down * across < 4 * parts)) {
    const index_t height = rows / down;
    const bool has_rows_to_spare = whole.packed == nullptr || height >= 4 * panel_multiplier::group_rows;
    ++(has_rows_to_spare && height * columns_worth_a_row >= columns / across ? down : across);
  }
  const auto block = [](index_t length, index_t count, index_t unit) { return ceil_div(length, count * unit) * unit; };
  const index_t height = block(rows, down, route == gemm_route::panels ? 12 : pack_length);
  const index_t width = block(columns, across, route == gemm_route::panels ? 64 : pack_length);
  for (index_t row = 0; row < rows; row += height) {
    for (index_t column = 0; column < columns; column += width)
      tiles.push_back({&folded, route, row, std::min(height, rows - row), column, std::min(width, columns - column)});
  }
}

/// The processor's bfloat16 instructions gain more than a product does by taking its loops in.
inline bool folds(const gemm_problem& problem, const matrix_product& product) {
  constexpr index_t long_enough = 32;
  return problem.factor_type != dtype::bf16 || product.b.packed || problem.depth.size() > 1 ||
         std::min(product.c.rows, product.c.columns) < long_enough || !product.suits_gemm() ||
         !suits_native_bfloat16(product);
}

/// All the products are one job. A large one, such as a hot expert's, is cut up, so that every worker has some.
GSHARD_DETAIL_INLINE void launch_gemm(executor& space, const gemm_problem& problem) {
  constexpr index_t products_per_worker = 4;  // so that the last one to finish holds up the rest but little
  constexpr index_t least_for_a_worker = index_t{1} << 20;
  constexpr index_t least_rows = 4;  // with fewer, the time goes on reading b
  const auto effort_of = [](const looped_product& x) {
    return x.flops() / x.c.rows.count * std::max(x.c.rows.count, index_t{least_rows});
  };
  std::vector<folded_product> products;
  products.reserve(problem.group.size());
  index_t effort = 0;
  index_t repeats = 1;
  for (const matrix_product& product : problem.group) {
    const folded_product& folded = products.emplace_back(problem, product, folds(problem, product));
    effort += effort_of(folded.at(0)) * folded.repeats();
    repeats = std::max(repeats, folded.repeats());
  }
  const index_t workers = std::clamp<index_t>(effort / least_for_a_worker, 1, space.workers());
  const bool is_even = workers == 1 || (products.size() == 1 && repeats % workers == 0);
  const index_t most_per_tile = is_even ? effort : ceil_div(effort, products_per_worker * workers);

  std::vector<gemm_tile> tiles;
  for (const folded_product& folded : products) {
    const looped_product whole = folded.at(0);
    add_tiles(tiles, folded, route_for(whole, problem.factor_type, space.kernels()),
              std::min(workers, ceil_div(effort_of(whole), most_per_tile)));
  }
  const index_t count = repeats * std::ssize(tiles);
  const index_t per_task = workers == 1 ? count : ceil_div(least_for_a_worker / 4 * count, effort);
  space.for_tasks(ceil_div(count, per_task), [&](index_t task) {
    const single_threaded_scope one_thread;
    for (index_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) {
      const gemm_tile& tile = tiles[static_cast<std::size_t>(i % std::ssize(tiles))];
      const index_t repeat = i / std::ssize(tiles);
      if (repeat >= tile.product->repeats()) continue;
      tile_multiplier(space, problem, tile.route)
          .run(tile.product->at(repeat)
                   .row_block(tile.first_row, tile.rows)
                   .column_block(tile.first_column, tile.columns));
    }
  });
}

/// A CPU reads sizes for free. The guarded build does not, so that it takes a GPU's path.
GSHARD_DETAIL_INLINE bool reads_sizes_on_device(executor& /*space*/, dtype /*type*/) { return !host_reads_tensors; }

GSHARD_DETAIL_INLINE void launch_cut_gemm(executor& space, const gemm_problem& problem) {
  with_floating_accumulator(problem.factor_type, [&]<class A>(A /*type*/) {
    multiply_plainly<A>(space, problem, problem.group.front(), {});
  });
}

GSHARD_DETAIL_INLINE const char* gemm_name([[maybe_unused]] dtype type) {
#ifdef GSHARD_HAS_ONEDNN
  if (type != dtype::f64) return "oneDNN";
#endif
#ifdef GSHARD_HAS_CBLAS
  return "CBLAS";
#else
  return "its own GEMM";
#endif
}

}  // namespace gshard::detail
