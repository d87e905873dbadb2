#pragma once

#include <cstddef>

#include "gshard/backend/executor.hpp"
#include "gshard/backend/window.hpp"

namespace gshard::detail {

/// x is [images, ..., inputs], w [taps, inputs, outputs] and y [images, ..., outputs].
struct convolution_task {
  local_windows windows;
  index_t inputs;
  index_t outputs;
  dtype type;
  std::byte* x;
  std::byte* w;
  std::byte* y;

  [[nodiscard]] index_t depth() const { return windows.taps() * inputs; }
};

/// Nothing may be empty but x.
void convolve(executor& space, const char* operation, const convolution_task& task);

/// Adds to the gradient of w, which holds accumulators, with the task's y as the incoming one.
void add_filter_gradient(executor& space, const char* operation, const convolution_task& task, std::byte* dw);

}  // namespace gshard::detail
