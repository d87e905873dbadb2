#pragma once

// A convolution and its gradients. The input's is a convolution too, with stride and base dilation swapped.

#include <utility>

#include "gshard/backend/convolve.hpp"
#include "gshard/backend/copy.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/nn/convolution.hpp"
#include "gshard/nn/impl/window.hpp"

namespace gshard::detail {

inline constexpr const char* convolution_name = "nn::convolution";

inline convolution_task task_of(const window_geometry& geometry, const array& window, const array& w, const array& y) {
  return {geometry.between(window, y), window.local.shape.back(), y.local.shape.back(), w.type,
          window.storage.get(),        w.storage.get(),           y.storage.get()};
}

inline array convolved(const array& x, const array& w, const window_geometry& geometry, const layout& placed) {
  array y = uninitialized(convolution_name, x.ranks, x.type, placed, geometry.output_shape(x.shape, w.shape.back()));
  const array window = with_halos(convolution_name, x, geometry);
  if (w.local.size() == 0) {
    clear(y.space(), y.data());
  } else if (y.local.size() > 0) {
    convolve(y.space(), convolution_name, task_of(geometry, window, w, y));
  }
  return y;
}

/// With the taps in reverse, and inputs and outputs swapped.
inline array flipped_filters(const array& w) {
  const int outputs = w.shape.size() - 1;
  const auto swapped = [outputs](auto items) {
    std::swap(items[outputs - 1], items[outputs]);
    return items;
  };
  array result = uninitialized(convolution_name, w.ranks, w.type, swapped(w.placed), swapped(w.shape));
  view from = w.data();
  for (int d = 0; d < outputs - 1; ++d) from = from.reversed(d);
  copy(w.space(), result.data(), {from.data, from.type, swapped(from.shape), swapped(from.strides)});
  return result;
}

inline array filter_gradient(const array& x, const array& w, const array& dy, const window_geometry& geometry) {
  const layout placed{w.placed.splits, x.placed.used_axes() & ~w.placed.split_axes()};
  array dw = zero_filled(convolution_name, w.ranks, accumulator_of(w.type), placed, w.shape);
  const array window = with_halos(convolution_name, x, geometry);
  if (dw.local.size() > 0 && dy.local.size() > 0) {
    add_filter_gradient(dw.space(), convolution_name, task_of(geometry, window, w, dy), dw.storage.get());
  }
  return dw;
}

GSHARD_DETAIL_INLINE variable run_convolution(const variable& x, const variable& w, const nn::window& options,
                                              axis_list channels, const layout& placed) {
  const operation_span span(x, convolution_name);
  check_same_mesh(convolution_name, x, w);
  const int last = x.shape.size() - 1;
  if (x.shape[last] != w.shape[last - 1]) {
    fail(error_kind::shape, convolution_name, ": the input ", x.shape, " has ", x.shape[last],
         " channels, but the filters ", w.shape, " take ", w.shape[last - 1]);
  }
  const window_geometry geometry = geometry_of(convolution_name, x.shape, w.shape, options, false);
  const auto with_channels = [&](const array& operand, int dim) {
    layout to = operand.placed;
    to[dim] = channels;
    return reshard(convolution_name, operand, to);
  };
  const array image = with_channels(x, last);
  const array filters = with_channels(w, last - 1);
  const auto rule = [geometry, filters, input = source_of(w) ? image : form_of(image)](pullback& back) {
    const array dy = back.take();
    if (back.wants(1)) back.give(1, filter_gradient(input, filters, dy, geometry));
    if (!back.wants(0)) return;
    const layout addends{input.placed.splits, filters.placed.used_axes() & ~input.placed.split_axes()};
    back.give(0, convolved(dy, flipped_filters(filters), geometry.transposed(), addends));
  };
  return recorded(convolved(image, filters, geometry, placed), {source_of(x), source_of(w)}, rule);
}

}  // namespace gshard::detail
