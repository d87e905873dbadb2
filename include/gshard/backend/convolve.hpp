#pragma once

// One rank's convolution as GEMMs: a tile of output pixels at a time, with the inputs under each one's window as a row.

#include <algorithm>
#include <cstring>

#include "gshard/backend/gemm.hpp"
#include "gshard/backend/window.hpp"

namespace gshard::detail {

/// x is [images, ..., inputs], w [taps, inputs, outputs] and y [images, ..., outputs].
template <class T>
struct convolution_task {
  local_windows windows;
  index_t inputs;
  index_t outputs;
  const T* x;
  const T* w;
  T* y;

  [[nodiscard]] index_t depth() const { return windows.taps() * inputs; }
};

/// False if the vendor's library has no fast kernel for it. It is defined in backend/onednn_convolution.hpp.
template <class = void>
bool library_convolution(executor& space, const convolution_task<float>& task);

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
template <class T, class Use>
void each_tile(executor& space, const char* operation, const convolution_task<T>& task, const Use& use) {
  const index_t enough_bytes = space.tiles_for_cache() ? space.workers() * (index_t{512} << 10) : index_t{256} << 20;
  const index_t pixels = task.windows.output_pixels();
  const index_t depth = task.depth();
  const index_t tile = std::min(pixels, std::max<index_t>(enough_bytes / (depth * bytes_of(dtype_of<T>)), 128));
  const scratch patches(space, operation, dtype_of<T>, {tile, depth});
  for (index_t first = 0; first < pixels; first += tile) {
    const index_t rows = std::min(tile, pixels - first);
    const row_runs runs(rows, depth);
    with_word(dtype_of<T>, [&]<class Word>(Word /*type*/) {
      space.for_each(runs.size(), runs.cost(),
                     patch_kernel<Word>{runs, task.windows, first, task.inputs, reinterpret_cast<const Word*>(task.x),
                                        as<Word>(patches.data.data)});
    });
    use(matrix<const T>{as<T>(patches.data.data), rows, depth, depth, 1},
        matrix<T>{task.y + first * task.outputs, rows, task.outputs, task.outputs, 1});
  }
}

/// Nothing may be empty but x.
template <class T>
void convolve(executor& space, const char* operation, const convolution_task<T>& task) {
#ifdef GSHARD_HAS_ONEDNN
  if constexpr (std::same_as<T, float>) {
    if (space.tiles_for_cache() && library_convolution(space, task)) return;
  }
#endif
  const matrix<const T> weights{task.w, task.depth(), task.outputs, task.outputs, 1};
  each_tile(space, operation, task, [&](const matrix<const T>& patches, const matrix<T>& y) {
    batched_gemm(space, gemm_task<T, T>{patches, weights, y}, {}, {});
  });
}

struct add_to_double_op {
  template <class A>
  GSHARD_FUNCTION double operator()(double total, A addend) const {
    return total + addend;
  }
};

/// Adds to the gradient of w, with the task's y as the incoming one. After many tiles the sum moves on into doubles.
template <class T>
void add_filter_gradient(executor& space, const char* operation, const convolution_task<T>& task,
                         accumulator_t<T>* dw) {
  using A = accumulator_t<T>;
  constexpr index_t tiles_per_block = 256;
  const matrix<A> sums{dw, task.depth(), task.outputs, task.outputs, 1};
  const view block = view::dense(reinterpret_cast<std::byte*>(dw), dtype_of<A>, dims{task.depth() * task.outputs});
  scratch earlier;
  index_t tiles = 0;
  each_tile(space, operation, task, [&](const matrix<const T>& patches, const matrix<T>& dy) {
    batched_gemm(space, gemm_task<T, A>{patches.transposed(), dy.read_only(), sums}, {}, {}, true);
    if (++tiles % tiles_per_block != 0) return;
    if (!earlier.owner) {
      earlier = scratch(space, operation, dtype::f64, block.shape);
      clear(space, earlier.data);
    }
    map<double, double, A>(space, add_to_double_op{}, earlier.data, earlier.data, block);
    clear(space, block);
  });
  if (earlier.owner) map<A, double, A>(space, add_to_double_op{}, block, earlier.data, block);
}

}  // namespace gshard::detail
