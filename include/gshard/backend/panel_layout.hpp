#pragma once

#include "gshard/backend/matrix.hpp"

namespace gshard::detail {

/// A quantised block of one column is this many 32-bit words of codes, a bfloat16 scale and, for int4, a byte of zero
/// point.
///
///   int8: byte i of word w is input 4w + i, and its value is scale · (code - 128).
///   int4: that byte has input 8w + i in its low half, and 8w + 4 + i in its high one. The value is
///         scale · (code - zero / 16).
inline constexpr index_t code_words = 8;

GSHARD_FUNCTION constexpr index_t block_depth_of(packing format, dtype type) {
  if (format == packing::exact) return type == dtype::bf16 ? 2 : 1;
  return format == packing::int8 ? 32 : 64;
}

constexpr index_t column_bytes_of(packing format, dtype type) {
  if (format == packing::exact) return block_depth_of(format, type) * bytes_of(type);
  return 4 * code_words + (format == packing::int8 ? 2 : 3);
}

/// Where the parts of a packed matrix are. It is cut into panels of `width` columns, so that a product reads memory in
/// order. A panel is a run of blocks, each of a few rows. A block has its columns' first words side by side, as vector
/// instructions want them, then their second words, and so on. The edges are padded.
struct panel_layout {
  packing format;
  dtype type;
  index_t depth;
  index_t columns;
  index_t width;
  index_t block_depth;
  index_t block_bytes;
  index_t panel_bytes;

  explicit panel_layout(const matrix& x)
      : format(x.packed.format),
        type(x.type),
        depth(x.packed.is_transposed ? x.columns : x.rows),
        columns(x.packed.is_transposed ? x.rows : x.columns),
        width(x.packed.panel_columns),
        block_depth(block_depth_of(format, type)),
        block_bytes(width * column_bytes_of(format, type)),
        panel_bytes(ceil_div(depth, block_depth) * block_bytes) {}

  [[nodiscard]] index_t bytes() const { return ceil_div(columns, width) * panel_bytes; }

  // These give offsets in bytes, for the block that has this row and column.
  [[nodiscard]] GSHARD_FUNCTION index_t block_at(index_t row, index_t column) const {
    return column / width * panel_bytes + row / block_depth * block_bytes;
  }
  [[nodiscard]] GSHARD_FUNCTION index_t words_at(index_t row, index_t column) const {
    return block_at(row, column) + column % width * (format == packing::exact && type == dtype::f16 ? 2 : 4);
  }
  [[nodiscard]] GSHARD_FUNCTION index_t scale_at(index_t row, index_t column) const {
    return block_at(row, column) + 4 * code_words * width + column % width * 2;
  }
  [[nodiscard]] GSHARD_FUNCTION index_t zero_at(index_t row, index_t column) const {
    return block_at(row, column) + (4 * code_words + 2) * width + column % width;
  }
};

}  // namespace gshard::detail
