#pragma once

#include <algorithm>
#include <utility>

#include "gshard/backend/gemm.hpp"
#include "gshard/backend/packing.hpp"
#include "gshard/core/impl/packed.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/core/tape.hpp"

namespace gshard::detail {

inline int depth_dim(const array& x) { return x.shape.size() - (x.packed.is_transposed ? 1 : 2); }

/// Every rank comes to the same answer.
inline void check_blocks_are_whole(const char* operation, const array& x) {
  if (!x.packed.is_quantised()) return;
  const grid& mesh = x.ranks->mesh();
  const axis_list split = x.placed[depth_dim(x)];
  const index_t depth = x.shape[depth_dim(x)];
  const index_t block = block_depth_of(x.packed.format, x.type);
  for (const int rank : mesh.ranks_along(x.ranks->rank(), split.set())) {
    const index_t first_block = mesh.interval_of(rank, split, ceil_div(depth, block)).offset;
    if (mesh.interval_of(rank, split, depth).offset == std::min(first_block * block, depth)) continue;
    fail(error_kind::shape, operation, ": ", x.packed.format == packing::int8 ? "int8" : "int4", " has blocks of ",
         block, " inputs, which a split of ", depth, " inputs over ", mesh.size(split.set()),
         " ranks would cut; split them over a number of ranks that divides their blocks");
  }
}

GSHARD_DETAIL_INLINE array packed_outline(const char* operation, const array& x, packing format, bool is_transposed) {
  array result = outline(operation, x.ranks, x.type, x.placed, x.shape);
  if (format != packing::exact || x.space().tiles_for_cache())
    result.packed = {format, is_transposed, panel_columns(x.space())};
  check_blocks_are_whole(operation, result);
  return result;
}

inline array with_new_panels(const char* operation, const array& form) {
  array result = form_of(form);
  result.storage =
      form.space().allocate(operation, matrix_count(form) * panel_layout(matrix_of(result, 0)).bytes(), true);
  return result;
}

GSHARD_DETAIL_INLINE array packed_like(const char* operation, const array& form, const array& x) {
  if (!form.packed) return x;
  const array result = with_new_panels(operation, form);
  for (index_t i = 0; i < matrix_count(x); ++i) pack_matrix(x.space(), matrix_of(result, i), matrix_of(x, i));
  return result;
}

GSHARD_DETAIL_INLINE array unpacked_array(const char* operation, const array& x) {
  if (!x.packed) return x;
  const array result = uninitialized_like(operation, x, x.type);
  for (index_t i = 0; i < matrix_count(x); ++i) unpack_matrix(x.space(), matrix_of(result, i), matrix_of(x, i));
  return result;
}

inline void move_all_blocks(const array& packed, const array& blocks, bool into_panels) {
  const index_t each = product(blocks.local.shape, packed.shape.size() - 2);
  for (index_t i = 0; i < matrix_count(packed); ++i)
    move_blocks(packed.space(), matrix_of(packed, i), blocks.storage.get() + i * each, into_panels);
}

GSHARD_DETAIL_INLINE array portable_form(const char* operation, const array& x, bool fills) {
  if (!x.packed.is_quantised())
    return fills ? unpacked_array(operation, x) : outline(operation, x.ranks, x.type, x.placed, x.shape);
  dims shape =
      with_size(x.shape, depth_dim(x), ceil_div(x.shape[depth_dim(x)], block_depth_of(x.packed.format, x.type)));
  shape.push_back(column_bytes_of(x.packed.format, x.type));
  array blocks = outline(operation, x.ranks, dtype::u8, x.placed.with_last_dim({}), shape);
  if (!fills) return blocks;
  allocate(operation, blocks);
  move_all_blocks(x, blocks, false);
  return blocks;
}

GSHARD_DETAIL_INLINE array from_portable_form(const char* operation, const array& form, const array& portable) {
  if (!form.packed.is_quantised()) return packed_like(operation, form, portable);
  const array result = with_new_panels(operation, form);
  move_all_blocks(result, portable, true);
  return result;
}

GSHARD_DETAIL_INLINE array reshard_packed(const char* operation, array x, const layout& to) {
  if (to.partial != 0) fail(error_kind::invalid_argument, operation, ": a packed tensor cannot be partial; unpack it");
  if (const axis_set unit = x.ranks->unit_axes(); x.placed.without(unit) == to.without(unit)) {
    x.placed = to;
    return x;
  }
  const array form = packed_outline(operation, outline(operation, x.ranks, x.type, to, x.shape), x.packed.format,
                                    x.packed.is_transposed);
  const layout moved = portable_form(operation, form, false).placed;
  return from_portable_form(operation, form, reshard(operation, portable_form(operation, x), moved));
}

}  // namespace gshard::detail
