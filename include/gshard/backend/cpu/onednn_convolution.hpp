#pragma once

// oneDNN's direct convolution, which builds no patches. Each worker runs a part of it on its own thread.

#include <algorithm>
#include <array>
#include <atomic>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "gshard/backend/convolve.hpp"
#include "gshard/backend/cpu/single_thread.hpp"

namespace gshard::detail {

/// Whole images if there are enough, and else a band of one.
inline convolution_task part_of(convolution_task task, index_t index, index_t bands, index_t images_each) {
  local_windows& w = task.windows;
  const index_t image = index / bands * images_each;
  const interval made = block_of(w.made[0], bands, index % bands);
  const interval held = bands == 1 ? w.held[0] : w.along[0].covered_by(made);
  const index_t skipped = held.size == 0 ? 0 : held.offset - w.held[0].offset;
  task.x += (image * w.held[0].size + skipped) * w.held[1].size * w.held[2].size * task.inputs * bytes_of(task.type);
  task.y += (image * w.made[0].size + made.offset - w.made[0].offset) * w.made[1].size * w.made[2].size * task.outputs *
            bytes_of(task.type);
  w.images = std::min(images_each, w.images - image);
  w.made[0] = made;
  w.held[0] = held;
  return task;
}

/// False, with nothing done, if it would take oneDNN's reference kernel, or a window lies wholly in the padding.
inline bool run_onednn_convolution(const convolution_task& task) {
  using memory = dnnl::memory;
  using tag = memory::format_tag;
  const local_windows& windows = task.windows;
  memory::dims x{windows.images, task.inputs};
  memory::dims w{task.outputs, task.inputs};
  memory::dims y{windows.images, task.outputs};
  memory::dims strides;
  memory::dims gaps;
  memory::dims low;
  memory::dims high;
  for (std::size_t d = 0; d < static_cast<std::size_t>(windows.spatial_dims); ++d) {
    const window_dim& along = windows.along[d];
    x.push_back(windows.held[d].size);
    w.push_back(along.taps);
    y.push_back(windows.made[d].size);
    strides.push_back(along.stride);
    gaps.push_back(along.spacing - 1);
    low.push_back(windows.held[d].offset + along.low - windows.made[d].offset * along.stride);
    high.push_back((y.back() - 1) * along.stride + along.reach() + 1 - low.back() - x.back());
    if (x.back() == 0 || std::max(low.back(), high.back()) > along.reach()) return false;
  }
  const auto of_rank = [&](tag one, tag two, tag three) { return std::array{one, two, three}.at(x.size() - 3); };
  const tag pixels = of_rank(tag::nwc, tag::nhwc, tag::ndhwc);
  constexpr auto f32 = memory::data_type::f32;
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const memory::desc source(x, f32, pixels);
  const memory::desc any_weights(w, f32, tag::any);
  const memory::desc result(y, f32, pixels);
  constexpr auto forward = dnnl::prop_kind::forward_inference;
  constexpr auto direct = dnnl::algorithm::convolution_direct;
#if DNNL_VERSION_MAJOR < 3
  const dnnl::convolution_forward::primitive_desc plan(
      {forward, direct, source, any_weights, result, strides, gaps, low, high}, engine, true);
#else
  const dnnl::convolution_forward::primitive_desc plan(engine, forward, direct, source, any_weights, result, strides,
                                                       gaps, low, high, {}, true);
#endif
  if (!plan || std::string_view(plan.impl_info_str()).starts_with("ref")) return false;
  dnnl::stream queue(engine);
  memory given({w, f32, of_rank(tag::wio, tag::hwio, tag::dhwio)}, engine, task.w);
  memory packed(plan.weights_desc(), engine);
  dnnl::reorder(given, packed).execute(queue, given, packed);
  dnnl::convolution_forward(plan).execute(queue, {{DNNL_ARG_SRC, memory(source, engine, task.x)},
                                                  {DNNL_ARG_WEIGHTS, packed},
                                                  {DNNL_ARG_DST, memory(result, engine, task.y)}});
  queue.wait();
  return true;
}

/// For floats. False if oneDNN has no fast kernel for it.
inline bool library_convolution(executor& space, const convolution_task& task) {
  constexpr double worth_making_a_kernel = 1 << 22;
  const local_windows& windows = task.windows;
  const auto floats = [](index_t count, index_t each) {
    return 4 * static_cast<double>(count) * static_cast<double>(each);
  };
  const work_done work{
      floats(windows.input_pixels(), task.inputs) + floats(windows.output_pixels() + task.depth(), task.outputs),
      floats(windows.output_pixels(), task.depth() * task.outputs) / 2};
  const bool is_dilated = std::ranges::any_of(windows.along, [](const window_dim& along) { return along.base > 1; });
  if (is_dilated || work.flops < worth_making_a_kernel) return false;
  const index_t bands = windows.images >= space.workers() ? 1 : space.workers();
  const index_t images_each = ceil_div(windows.images, space.workers());
  const index_t parts = space.is_dry() ? 0 : bands * ceil_div(windows.images, images_each);
  std::atomic<bool> done = true;
  space.for_ranges(parts, INT32_MAX, [&](index_t first, index_t last) {
    const single_threaded_scope one_thread;
    for (index_t i = first; i < last; ++i) {
      const auto part = part_of(with_addresses_unmarked(task), i, bands, images_each);
      try {
        if (part.windows.output_pixels() > 0 && !run_onednn_convolution(part)) done = false;
      } catch (const dnnl::error& fault) {
        fail(error_kind::backend, "convolution: oneDNN ", fault.what());
      }
    }
  });
  if (done) space.count(work);
  return done;
}

}  // namespace gshard::detail
