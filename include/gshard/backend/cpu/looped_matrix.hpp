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
  /// Whether adjacent elements are one pass of the innermost loop apart.
  [[nodiscard]] bool is_crosswise() const { return !is_plain() && outer.loops().back().strides[0] == 1; }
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

  /// Calls visit(start, bytes) for each run of adjacent elements.
  template <class Visit>
  void each_run(const looped_matrix& x, const Visit& visit) {
    const index_t width = bytes_of(x.type);
    const auto of_piece = [&](const strided_block& stored, const strided_block& /*dense*/, index_t rows,
                              index_t columns) {
      const bool by_rows = stored.column_stride == 1;
      if (!by_rows && stored.row_stride != 1) return;
      const index_t distance = (by_rows ? stored.row_stride : stored.column_stride) * width;
      const index_t bytes = (by_rows ? columns : rows) * width;
      const index_t count = by_rows ? rows : columns;
      if (distance == bytes) return visit(stored.data, count * bytes);
      for (index_t i = 0; i < count; ++i) visit(stored.data + i * distance, bytes);
    };
    each_piece(x, {x.data, x.type, 0}, of_piece);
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

  /// Neighbouring passes of a crosswise side make a matrix of their own, for each index of the other side.
  template <class Visit>
  void each_crosswise(const looped_matrix& x, const dense_block& dense, bool of_rows, const Visit& visit) {
    const looped_matrix::range& own = of_rows ? x.rows : x.columns;
    const looped_matrix::range& other = of_rows ? x.columns : x.rows;
    const index_t own_step = of_rows ? dense.row_stride : 1;
    const index_t other_step = of_rows ? 1 : dense.row_stride;
    const index_t stored_width = bytes_of(x.type);
    const index_t width = bytes_of(dense.type);
    cut(rows_, own, stored_width, own.count, [&](index_t i) { return i * own_step * width; });
    cut(columns_, other, stored_width, 1, [&](index_t i) { return i * other_step * width; });
    for (std::size_t first = 0, stop = 1; first < rows_.size(); first = stop++) {
      const segment& pass = rows_[first];
      while (stop < rows_.size() && rows_[stop].length == pass.length &&
             rows_[stop].stored == rows_[stop - 1].stored + stored_width)
        ++stop;
      for (const segment& index : columns_) {
        visit(strided_block{x.data + pass.stored + index.stored, 1, own.side->stride},
              strided_block{dense.data + pass.dense + index.dense, pass.length * own_step, own_step},
              static_cast<index_t>(stop - first), pass.length);
      }
    }
  }

  /// The stored matrix is the one that is not in a cache, so the order follows its memory.
  template <class Visit>
  void each_piece(const looped_matrix& x, const dense_block& dense, const Visit& visit) {
    if (dense.panel_stride == 0 && (x.rows.side->is_crosswise() || x.columns.side->is_crosswise()))
      return each_crosswise(x, dense, x.rows.side->is_crosswise(), visit);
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
