#pragma once

// One rank's convolution as GEMMs: a tile of output pixels at a time, with the inputs under each one's window as a row.

#include <algorithm>
#include <array>
#include <cstring>

#include "gshard/backend/convolve.hpp"
#include "gshard/backend/gemm.hpp"

#ifdef GSHARD_HAS_ONEDNN
#include "gshard/backend/cpu/onednn_convolution.hpp"
#endif

namespace gshard::detail {

template <class Word>
struct patch_kernel {
  row_runs runs;
  local_windows windows;
  index_t first_pixel;
  index_t channels;
  const Word* x;
  Word* patches;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    const index_t stop = run.start + run.length;
    Word* row = patches + run.row * windows.taps() * channels;
    const auto write = [&](index_t tap, index_t pixel, index_t count) {
      const index_t from = std::max(run.start, tap * channels);
      const auto bytes = static_cast<std::size_t>(std::min(stop, (tap + count) * channels) - from) * sizeof(Word);
      pixel < 0 ? memset(row + from, 0, bytes) : memcpy(row + from, x + (pixel - tap) * channels + from, bytes);
    };
    windows.each_run(windows.place_of(first_pixel + run.row), run.start / channels, (stop - 1) / channels + 1, write);
  }
};

/// Calls use(the tile's patches, its rows of y) for each tile.
inline void each_tile(executor& space, const char* operation, const convolution_task& task,
                      function_ref<void(const matrix&, const matrix&)> use) {
  const index_t enough_bytes = space.tiles_for_cache() ? space.workers() * (index_t{512} << 10) : index_t{256} << 20;
  const index_t pixels = task.windows.output_pixels();
  const index_t depth = task.depth();
  const index_t tile = std::min(pixels, std::max<index_t>(enough_bytes / (depth * bytes_of(task.type)), 128));
  const scratch patches(space, operation, task.type, {tile, depth});
  for (index_t first = 0; first < pixels; first += tile) {
    const index_t rows = std::min(tile, pixels - first);
    const row_runs runs(rows, depth);
    with_word(task.type, [&]<class Word>(Word /*type*/) {
      space.for_each(
          runs.size(), runs.cost(),
          patch_kernel<Word>{runs, task.windows, first, task.inputs, as<Word>(task.x), as<Word>(patches.data.data)});
    });
    use(matrix::dense(patches.data.data, task.type, rows, depth),
        matrix::dense(task.y, task.type, pixels, task.outputs).row_block(first, rows));
  }
}

GSHARD_DETAIL_INLINE void convolve(executor& space, const char* operation, const convolution_task& task) {
#ifdef GSHARD_HAS_ONEDNN
  if (task.type == dtype::f32 && space.tiles_for_cache() && library_convolution(space, task)) return;
#endif
  const matrix weights = matrix::dense(task.w, task.type, task.depth(), task.outputs);
  each_tile(space, operation, task, [&](const matrix& patches, const matrix& y) {
    gemm(space, {std::array{matrix_product{patches, weights, y}}, task.type});
  });
}

// After many tiles the sum moves on into doubles.
GSHARD_DETAIL_INLINE void add_filter_gradient(executor& space, const char* operation, const convolution_task& task,
                                              std::byte* dw) {
  constexpr index_t tiles_per_block = 256;
  const matrix sums = matrix::dense(dw, accumulator_of(task.type), task.depth(), task.outputs);
  const view block = sums.as_view();
  scratch earlier;
  index_t tiles = 0;
  each_tile(space, operation, task, [&](const matrix& patches, const matrix& dy) {
    gemm(space, {std::array{matrix_product{patches.transposed(), dy, sums}}, task.type, {.accumulate = true}});
    if (++tiles % tiles_per_block != 0 || sums.type == dtype::f64) return;
    if (!earlier.owner) {
      earlier = scratch(space, operation, dtype::f64, block.shape);
      clear(space, earlier.data);
    }
    map<double, double, float>(space, add_to_double_op{}, earlier.data, earlier.data, block);
    clear(space, block);
  });
  if (earlier.owner) map<float, double, float>(space, add_to_double_op{}, block, earlier.data, block);
}

}  // namespace gshard::detail
