#pragma once

// The arrays from which a grouped GEMM reads its sizes and addresses on the device.

#include <algorithm>
#include <cstdint>

#include "gshard/backend/copy.hpp"
#include "gshard/backend/gemm.hpp"
#include "gshard/backend/gpu/cutlass.hpp"

namespace gshard::detail {

struct group_table_kernel {
  matrix_product whole;
  device_cuts cuts;
  std::array<index_t, 3> leading;
  std::byte* zeros;  // a row of a or of b
  index_t element_bytes;
  grouped_product out;

  GSHARD_FUNCTION void operator()(index_t part) const {
    const auto& [a, b, c] = whole;
    const index_t first = cuts.offsets[part];
    const index_t size = cuts.offsets[part + 1] - first;
    std::array<index_t, 3> sizes{size, c.columns, a.columns};
    std::array<index_t, 3> moves{first * a.row_stride, part * cuts.stride, first * c.row_stride};
    if (cuts.along_depth) {
      sizes = {c.rows, c.columns, size > 0 ? size : 1};
      moves = {first * a.column_stride, first * b.row_stride, part * cuts.stride};
    }
    const std::array<std::byte*, 3> starts{a.data, b.data, c.data};
    for (std::size_t m = 0; m < 3; ++m) {
      // The library's main loop needs a depth, so a sum of nothing becomes a product of zeros.
      const bool is_zero = cuts.along_depth && size == 0 && m < 2;
      out.addresses[m][part] = is_zero ? zeros : starts[m] + moves[m] * element_bytes;
      out.leading[m][part] = leading[m];
      out.sizes[3 * part + static_cast<index_t>(m)] = static_cast<std::int32_t>(sizes[m]);
    }
  }
};

/// Whether a problem with cuts is one of the three products of experts, in the rows of 16 bytes that Hopper's copy
/// engine needs.
inline bool suits_group_table(const gemm_problem& problem) {
  const auto& [a, b, c] = problem.group.front();
  const auto is_aligned = [](const matrix& x) {
    return x.rows > 1 && x.columns > 1 && x.suits_gemm() && (x.row_major() ? x.columns : x.rows) % 8 == 0 &&
           x.leading() % 8 == 0 && reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
  };
  const bool is_in_order = problem.cuts.along_depth ? !a.row_major() && b.row_major() : a.row_major();
  return is_narrow(c.type) && a.type == c.type && problem.factor_type == c.type && is_in_order && c.row_major() &&
         is_aligned(a) && is_aligned(b) && is_aligned(c) && problem.cuts.stride % 8 == 0 &&
         problem.group.front().fits_in_int();
}

class group_table {
 public:
  group_table(executor& space, const gemm_problem& problem) {
    const matrix_product& whole = problem.group.front();
    const device_cuts& cuts = problem.cuts;
    memory_ = scratch(space, "gemm", dtype::i64, {8, cuts.count});
    if (cuts.along_depth) {
      zeros_ = scratch(space, "gemm", whole.c.type, {std::max(whole.c.rows, whole.c.columns)});
      clear(space, zeros_.data);
    }
    const auto row = [&](std::size_t i) { return memory_.data.slice(0, static_cast<index_t>(i), 1).data; };
    for (std::size_t m = 0; m < 3; ++m) {
      product_.addresses[m] = as<void*>(row(m));
      product_.leading[m] = as<std::int64_t>(row(3 + m));
    }
    product_.sizes = as<std::int32_t>(row(6));
    product_.count = static_cast<int>(cuts.count);
    product_.is_bfloat16 = whole.c.type == dtype::bf16;
    product_.is_row_major = {whole.a.row_major(), whole.b.row_major()};
    product_.accumulate = problem.epilogue.accumulate;
    space.engine::for_each(cuts.count, 1,
                           group_table_kernel{whole,
                                              cuts,
                                              {whole.a.leading(), whole.b.leading(), whole.c.leading()},
                                              zeros_.data.data,
                                              bytes_of(whole.c.type),
                                              product_});
  }

  [[nodiscard]] const grouped_product& product() const { return product_; }

 private:
  scratch memory_;
  scratch zeros_;
  grouped_product product_;
};

}  // namespace gshard::detail
