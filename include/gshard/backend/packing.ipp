#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gshard/backend/copy.hpp"
#include "gshard/backend/packing.hpp"
#include "gshard/backend/quantise.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

/// A work item is a pack of columns, for so many rows. Every block's depth divides it.
inline constexpr index_t packing_rows = 64;

/// The memory of a packed matrix, with its depth as the rows.
struct panels {
  panel_layout layout;
  std::byte* data;

  explicit panels(const matrix& x) : layout(x), data(x.data) {}

  template <class T>
  [[nodiscard]] GSHARD_FUNCTION T* at(index_t offset) const {
    return reinterpret_cast<T*>(data + offset);
  }

  /// Gives use(row, values) the rows from `first` up to `stop`, of `count` columns that are in one pack. `first`
  /// starts a block, and the last block is given whole.
  template <class Use>
  GSHARD_FUNCTION void decode(index_t first, index_t stop, index_t column, index_t count, const Use& use) const {
    for (index_t row = first; row < stop; row += layout.block_depth) {
      const index_t words = layout.words_at(row, column);
      if (layout.format != packing::exact) {
        decode_block(row, column, count, use);
      } else if (layout.type == dtype::f16) {
        use(row, load(at<float16>(words), count));
      } else if (layout.type == dtype::f32) {
        use(row, load(at<float>(words), count));
      } else {
        const pack<std::int32_t> pairs = load(at<std::int32_t>(words), count);
        for (index_t half = 0; half < 2; ++half) {
          const auto widen = [shift = half == 0 ? 16U : 0U](std::int32_t pair) {
            return std::bit_cast<float>(static_cast<std::uint32_t>(pair) << shift & 0xFFFF0000U);
          };
          use(row + half, apply_to_packs(widen, pairs));
        }
      }
    }
  }

  /// Where the k-th code of a quantised block is in its word.
  [[nodiscard]] GSHARD_FUNCTION std::uint32_t shift_of(index_t k) const {
    return static_cast<std::uint32_t>(k % 4 * 8 + (layout.format == packing::int4 ? k & 4 : 0));
  }

 private:
  template <class Use>
  GSHARD_FUNCTION void decode_block(index_t row, index_t column, index_t count, const Use& use) const {
    const bool is_int4 = layout.format == packing::int4;
    const pack<float> scale = load(at<bfloat16>(layout.scale_at(row, column)), count);
    const pack<float> zero = is_int4 ? apply_to_packs([](std::int32_t z) { return static_cast<float>(z) / 16; },
                                                      load(at<std::uint8_t>(layout.zero_at(row, column)), count))
                                     : uniform_pack(128.0F);
    const index_t per_word = layout.block_depth / code_words;
    const std::int32_t* words = at<std::int32_t>(layout.words_at(row, column));
    for (index_t word = 0; word < code_words; ++word) {
      const pack<std::int32_t> codes = load(words + word * layout.width, count);
      for (index_t k = 0; k < per_word; ++k) {
        const auto value = [shift = shift_of(k), mask = is_int4 ? 15 : 255](std::int32_t bits, float s, float z) {
          return s * (static_cast<float>(bits >> shift & mask) - z);
        };
        use(row + word * per_word + k, apply_to_packs(value, codes, scale, zero));
      }
    }
  }
};

/// The strides and the memory of the plain matrix, with the depth as its rows.
template <class T>
struct plain_side {
  T* data;
  index_t row_stride;
  index_t column_stride;

  plain_side(const matrix& values, const matrix& packed)
      : data(as<T>(values.data)),
        row_stride(packed.packed.is_transposed ? values.column_stride : values.row_stride),
        column_stride(packed.packed.is_transposed ? values.row_stride : values.column_stride) {}

  [[nodiscard]] GSHARD_FUNCTION T* at(index_t row, index_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

template <class T>
struct pack_kernel {
  panels to;
  plain_side<T> from;
  index_t packs;  // across

  GSHARD_FUNCTION void operator()(index_t item) const {
    const panel_layout& layout = to.layout;
    const index_t column = item % packs * pack_length;
    const index_t first = item / packs * packing_rows;
    for (index_t row = first; row < first + packing_rows && row < layout.depth; row += layout.block_depth)
      layout.format == packing::exact ? copy_block(row, column) : quantise_block(row, column);
  }

  [[nodiscard]] GSHARD_FUNCTION pack<float> read(index_t row, index_t column) const {
    if (row >= to.layout.depth) return uniform_pack(0.0F);
    return load(from.at(row, column), pack_count(to.layout.columns - column), from.column_stride);
  }

  GSHARD_FUNCTION void copy_block(index_t row, index_t column) const {
    const index_t words = to.layout.words_at(row, column);
    if constexpr (std::same_as<T, bfloat16>) {
      const auto paired = [](float low, float high) {
        return static_cast<std::int32_t>(std::bit_cast<std::uint32_t>(low) >> 16U | std::bit_cast<std::uint32_t>(high));
      };
      store(apply_to_packs(paired, read(row, column), read(row + 1, column)), to.at<std::int32_t>(words), pack_length);
    } else {
      store(read(row, column), to.at<T>(words), pack_length);
    }
  }

  GSHARD_FUNCTION void quantise_block(index_t row, index_t column) const {
    const panel_layout& layout = to.layout;
    block_quantiser block;
    for (index_t k = 0; k < layout.block_depth && row + k < layout.depth; ++k)
      block.values[block.count++] = read(row + k, column);
    block.fit(layout.format);
    const index_t per_word = layout.block_depth / code_words;
    for (index_t word = 0; word < code_words; ++word) {
      pack<std::int32_t> bits = uniform_pack(0);
      for (index_t k = 0; k < per_word; ++k) {
        const auto insert = [shift = to.shift_of(k)](std::int32_t all, std::int32_t code) {
          return all | code << shift;
        };
        bits = apply_to_packs(insert, bits, block.codes(static_cast<std::size_t>(word * per_word + k)));
      }
      store(bits, to.at<std::int32_t>(layout.words_at(row, column)) + word * layout.width, pack_length);
    }
    store(block.scale, to.at<bfloat16>(layout.scale_at(row, column)), pack_length);
    if (layout.format != packing::int4) return;
    store(apply_to_packs([](float zero) { return static_cast<std::int32_t>(zero * 16); }, block.zero),
          to.at<std::uint8_t>(layout.zero_at(row, column)), pack_length);
  }
};

template <class T>
struct unpack_kernel {
  panels from;
  plain_side<T> to;
  index_t first_row;  // a multiple of `packing_rows`
  index_t rows;
  index_t first_column;  // likewise, unless there are indices, and then the first that `from` has
  index_t columns;
  const index_t* indices;  // of each column, or null
  index_t packs;           // across

  GSHARD_FUNCTION void operator()(index_t item) const {
    const index_t column = item % packs * (indices == nullptr ? pack_length : 1);
    const index_t count = indices == nullptr ? pack_count(columns - column) : 1;
    const index_t source = indices == nullptr ? first_column + column : indices[column] - first_column;
    const index_t first = item / packs * packing_rows;
    const index_t stop = first + packing_rows < rows ? first + packing_rows : rows;
    const auto write = [&](index_t row, const pack<float>& values) {
      if (row - first_row < stop) store(values, to.at(row - first_row, column), count, to.column_stride);
    };
    if (source >= 0 && source < from.layout.columns)
      return from.decode(first_row + first, first_row + stop, source, count, write);
    for (index_t row = first; row < stop; ++row) *to.at(row, column) = T{};
  }
};

struct move_blocks_kernel {
  panels matrix;
  std::byte* blocks;
  index_t block_stride;
  index_t column_stride;
  bool into_panels;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const panel_layout& layout = matrix.layout;
    const index_t block = item / layout.columns;
    const index_t row = block * layout.block_depth;
    const index_t column = item % layout.columns;
    std::byte* next = blocks + block * block_stride + column * column_stride;
    const auto move = [&](index_t offset, std::size_t bytes) {
      into_panels ? memcpy(matrix.data + offset, next, bytes) : memcpy(next, matrix.data + offset, bytes);
      next += bytes;
    };
    const index_t words = layout.words_at(row, column);
    for (index_t word = 0; word < code_words; ++word) move(words + 4 * word * layout.width, 4);
    move(layout.scale_at(row, column), 2);
    if (layout.format == packing::int4) move(layout.zero_at(row, column), 1);
  }
};

template <class Visit>
void with_packable(dtype type, const Visit& visit) {
  with_floating(type, [&]<class T>(T zero) {
    if constexpr (std::same_as<accumulator_t<T>, float>) visit(zero);
  });
}

/// The last panel's spare columns are multiplied too.
inline void clear_last_panel(executor& space, const panels& x) {
  const panel_layout& layout = x.layout;
  if (layout.columns % layout.width == 0) return;
  clear(space, view::dense(x.data + layout.bytes() - layout.panel_bytes, dtype::u8, {layout.panel_bytes}));
}

GSHARD_DETAIL_INLINE void pack_matrix(executor& space, const matrix& packed, const matrix& values) {
  const panels to(packed);
  const index_t packs = ceil_div(to.layout.columns, pack_length);
  clear_last_panel(space, to);
  with_packable(values.type, [&]<class T>(T /*type*/) {
    space.for_each(packs * ceil_div(to.layout.depth, packing_rows), packing_rows * pack_length,
                   pack_kernel<T>{to, {values, packed}, packs}, values.as_view().bytes() + to.layout.bytes());
  });
}

inline void run_unpacking(executor& space, const matrix& values, const matrix& packed, index_t first_row,
                          index_t first_column, const index_t* indices) {
  const matrix shape = packed.packed.is_transposed ? values.transposed() : values;
  const index_t packs = indices == nullptr ? ceil_div(shape.columns, pack_length) : shape.columns;
  with_packable(values.type, [&]<class T>(T /*type*/) {
    space.for_each(
        packs * ceil_div(shape.rows, packing_rows), packing_rows * pack_length,
        unpack_kernel<T>{
            panels(packed), {values, packed}, first_row, shape.rows, first_column, shape.columns, indices, packs},
        2 * values.as_view().bytes());
  });
}

GSHARD_DETAIL_INLINE void unpack_matrix(executor& space, const matrix& values, const matrix& packed, index_t first_row,
                                        index_t first_column) {
  if (packed.packed.is_transposed) std::swap(first_row, first_column);
  run_unpacking(space, values, packed, first_row, first_column, nullptr);
}

GSHARD_DETAIL_INLINE void unpack_rows(executor& space, const matrix& values, const matrix& packed,
                                      const index_t* indices, index_t first_index) {
  run_unpacking(space, values, packed, 0, first_index, indices);
}

GSHARD_DETAIL_INLINE void move_blocks(executor& space, const matrix& packed, std::byte* blocks, bool into_panels) {
  const panels x(packed);
  const index_t count = ceil_div(x.layout.depth, x.layout.block_depth);
  const index_t bytes = column_bytes_of(x.layout.format, x.layout.type);
  const bool is_transposed = packed.packed.is_transposed;
  if (into_panels) clear_last_panel(space, x);
  space.for_each(count * x.layout.columns, bytes,
                 move_blocks_kernel{x, blocks, is_transposed ? bytes : x.layout.columns * bytes,
                                    is_transposed ? count * bytes : bytes, into_panels},
                 2 * x.layout.bytes());
}

}  // namespace gshard::detail
