#pragma once

// A matrix whose rows and columns are each a nest of strided loops, as an einsum's labels are.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>
#include <vector>

#include "gshard/backend/cpu/move_block.hpp"
#include "gshard/backend/loops.hpp"

namespace gshard::detail {

/// Where each of a matrix's rows, or each of its columns, starts.
struct looped_side {
  strided_loops<1, max_dims + 1> outer;
  index_t extent = 1;  // of the innermost loop
  index_t stride = 0;

  void nest(index_t inner_extent, index_t inner_stride) {
    if (inner_extent == 1) return;
    if (stride != inner_extent * inner_stride) outer.nest({std::exchange(extent, 1), {stride}});
    extent *= inner_extent;
    stride = inner_stride;
  }

  [[nodiscard]] index_t size() const { return outer.size() * extent; }
  [[nodiscard]] bool is_plain() const { return outer.size() == 1; }
};

/// Some of the rows and columns of such a matrix.
struct looped_matrix {
  struct range {
    const looped_side* side;
    index_t first;
    index_t count;
  };

  std::byte* data;
  dtype type;
  range rows;
  range columns;

  [[nodiscard]] looped_matrix row_block(index_t first, index_t count) const {
    return {data, type, {rows.side, rows.first + first, count}, columns};
  }
  [[nodiscard]] looped_matrix column_block(index_t first, index_t count) const {
    return {data, type, rows, {columns.side, columns.first + first, count}};
  }

  [[nodiscard]] bool is_plain() const { return rows.side->is_plain() && columns.side->is_plain(); }

  /// Only if it is plain.
  [[nodiscard]] matrix plain() const {
    const matrix shape{data, type, rows.count, columns.count, rows.side->stride, columns.side->stride};
    return shape.moved(shape.offset_of(rows.first, columns.first));
  }
};

/// Memory in a cache, with adjacent columns. They may be cut into panels, which lie `panel_stride` elements apart.
struct dense_block {
  std::byte* data;
  dtype type;
  index_t row_stride;
  index_t panel_columns = index_t{1} << 62;
  index_t panel_stride = 0;
};

/// Moves a looped matrix to or from a dense block, as the strided pieces that it is made of.
class looped_mover {
 public:
  void gather(const dense_block& to, const looped_matrix& from) {
    const any_block_mover move(to.type, from.type);
    each_piece(from, to, [&](const strided_block& stored, const strided_block& dense, index_t rows, index_t columns) {
      move(dense, stored, rows, columns);
    });
  }

  void scatter(const looped_matrix& to, const dense_block& from) {
    each_piece(to, from, any_block_mover(to.type, from.type));
  }

 private:
  /// Indices that are equally far apart in both matrices. The offsets are in bytes.
  struct segment {
    index_t stored;
    index_t dense;
    index_t length;
  };

  /// How many rows far apart are read side by side. A processor fetches ahead in about so many.
  static constexpr index_t streams = 16;

  /// No segment crosses a multiple of `longest`.
  template <class DenseOffset>
  static void cut(std::vector<segment>& found, const looped_matrix::range& range, index_t width, index_t longest,
                  const DenseOffset& dense_offset) {
    found.clear();
    const looped_side& side = *range.side;
    index_t pass = range.first / side.extent;
    index_t inner = range.first % side.extent;
    for (index_t at = 0, next_cut = longest; at < range.count; ++pass, inner = 0) {
      const index_t start = side.outer.at(pass)[0];
      while (inner < side.extent && at < range.count) {
        if (at == next_cut) next_cut += longest;
        const index_t length = std::min({side.extent - inner, range.count - at, next_cut - at});
        found.push_back({(start + inner * side.stride) * width, dense_offset(at), length});
        inner += length;
        at += length;
      }
    }
  }

  /// The stored matrix is the one that is not in a cache, so the order follows its memory.
  template <class Visit>
  void each_piece(const looped_matrix& x, const dense_block& dense, const Visit& visit) {
    const index_t row_stride = x.rows.side->stride;
    const index_t column_stride = x.columns.side->stride;
    const bool by_rows = x.rows.count == 1 || std::abs(column_stride) <= std::abs(row_stride);
    const index_t width = bytes_of(dense.type);
    const index_t panel = dense.panel_columns;
    cut(rows_, x.rows, bytes_of(x.type), by_rows ? streams : x.rows.count,
        [&](index_t i) { return i * dense.row_stride * width; });
    cut(columns_, x.columns, bytes_of(x.type), by_rows ? panel : std::min(panel, streams),
        [&](index_t j) { return (j < panel ? j : j / panel * dense.panel_stride + j % panel) * width; });
    for (const segment& outer : by_rows ? rows_ : columns_) {
      for (const segment& inner : by_rows ? columns_ : rows_) {
        visit(strided_block{x.data + outer.stored + inner.stored, row_stride, column_stride},
              strided_block{dense.data + outer.dense + inner.dense, dense.row_stride, 1},
              by_rows ? outer.length : inner.length, by_rows ? inner.length : outer.length);
      }
    }
  }

  std::vector<segment> rows_;
  std::vector<segment> columns_;
};

}  // namespace gshard::detail
