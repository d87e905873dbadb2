#pragma once

// Shares matrix products out among a rank's workers.

#include <algorithm>
#include <vector>

#include "gshard/backend/cpu/single_thread.hpp"
#include "gshard/backend/cpu/tile.hpp"
#include "gshard/backend/gemm.hpp"

namespace gshard::detail {

/// A packed matrix is dense panels of so many columns, one after another. A worker then reads its share in the order of
/// the addresses, which is how memory is fastest.
inline constexpr index_t panel_columns = 512;

inline matrix panel_of(const matrix& packed, index_t first) {
  return matrix::dense(packed.moved(first * packed.rows).data, packed.type, packed.rows,
                       std::min(panel_columns, packed.columns - first));
}

GSHARD_DETAIL_INLINE owned_matrix pack_matrix(executor& space, const char* operation, const matrix& b,
                                              dtype factor_type) {
  const scratch memory(space, operation, factor_type, {b.rows, b.columns});
  const matrix packed{memory.data.data, factor_type, b.rows, b.columns, 0, 0, true};
  for (index_t first = 0; first < b.columns; first += panel_columns) {
    const matrix panel = panel_of(packed, first);
    copy_converting(space, panel.as_view(), b.column_block(first, panel.columns).as_view());
  }
  return {memory.owner, packed};
}

/// Appends at most `parts` blocks along the result's longer side.
inline void add_tiles(std::vector<matrix_product>& tiles, const matrix_product& whole, index_t parts) {
  const auto& [a, b, c] = whole;
  const index_t length = std::max(c.rows, c.columns);
  const index_t block = ceil_div(ceil_div(length, parts), pack_length) * pack_length;
  for (index_t first = 0; first < length; first += block) {
    const index_t count = std::min(block, length - first);
    tiles.push_back(c.rows >= c.columns
                        ? matrix_product{a.row_block(first, count), b, c.row_block(first, count)}
                        : matrix_product{a, b.column_block(first, count), c.column_block(first, count)});
  }
}

/// All the products are one job. A large one, such as a hot expert's, is cut up, so that every worker has some.
GSHARD_DETAIL_INLINE void launch_gemm(executor& space, const gemm_problem& problem) {
  constexpr index_t products_per_worker = 4;  // so that the last one to finish holds up the rest but little
  constexpr index_t flops_per_element_touched = 32;
  const index_t workers = space.workers();
  const index_t repeats = problem.batch.size();
  index_t flops = 0;
  for (const matrix_product& product : problem.group) flops += product.flops() * repeats;
  const bool is_even = problem.group.size() == 1 && repeats % workers == 0;
  const index_t most_per_tile = is_even ? flops : ceil_div(flops, products_per_worker * workers);

  std::vector<matrix_product> tiles;
  const auto add = [&](const matrix_product& product) {
    add_tiles(tiles, product, std::min(workers, ceil_div(product.flops(), most_per_tile)));
  };
  for (const matrix_product& product : problem.group) {
    if (!product.b.is_packed) add(product);
    for (index_t first = 0; product.b.is_packed && first < product.b.columns; first += panel_columns) {
      const matrix panel = panel_of(product.b, first);
      add({product.a, panel, product.c.column_block(first, panel.columns)});
    }
  }

  const index_t count = repeats * std::ssize(tiles);
  const index_t cost = flops / count * problem.depth.size() / flops_per_element_touched;
  space.for_ranges(count, cost, [&](index_t first, index_t last) {
    const single_threaded_scope one_thread;
    const tile_multiplier multiplier(space, problem);
    for (index_t i = first; i < last; ++i) {
      const matrix_product& tile = tiles[static_cast<std::size_t>(i % std::ssize(tiles))];
      multiplier.run(with_addresses_unmarked(tile.moved(problem.batch.at(i / std::ssize(tiles)))));
    }
  });
}

GSHARD_DETAIL_INLINE const char* gemm_name([[maybe_unused]] dtype type) {
#ifdef GSHARD_HAS_ONEDNN
  if (type != dtype::f64) return "oneDNN";
#endif
#ifdef GSHARD_HAS_CBLAS
  return "CBLAS";
#else
  return "Eigen";
#endif
}

}  // namespace gshard::detail
