#pragma once

// The innermost loops of gshard's own GEMM, as a table for each instruction set.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gshard/backend/platform.hpp"
#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// A few rows of a times some panels of b, into whole panels of accumulators. Distances are in bytes.
struct panel_job {
  const std::byte* a;
  index_t a_row;
  const std::byte* b;
  index_t b_panel;
  std::byte* c;
  index_t c_row;
  index_t panels;
  index_t blocks;  // of the depth
  bool accumulate;
};

/// Turns whole blocks of floats into what a kernel reads as a row of a.
struct row_job {
  const float* from;
  std::byte* to;
  index_t blocks;
};

/// The kernels for one kind of panel.
struct kernel_family {
  static constexpr std::array<index_t, 4> heights{6, 4, 2, 1};

  std::array<void (*)(const panel_job&), heights.size()> by_height{};  // null where the registers are too few
  index_t panel_columns = 0;
  index_t a_block_bytes = 0;
  void (*encode_row)(const row_job&) = nullptr;  // null if a is accumulators
  index_t beats_libraries_below = 0;             // as measured, for a product's shortest side
};

struct kernel_set {
  const char* name = nullptr;
  kernel_family f32, f64, i32, i64, f16, bf16;
  kernel_family both_bf16;  // for factors of that type
  kernel_family int8, int4;
};

/// Those that this processor runs, from the portable one to the fastest.
std::span<const kernel_set> kernel_sets();

/// The setup's own, or else the one that GSHARD_INSTRUCTIONS names, or else the fastest.
const kernel_set* kernels_for(const engine_setup& setup);

}  // namespace gshard::detail
