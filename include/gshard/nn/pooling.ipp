#pragma once

#include <utility>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/nn/impl/window.hpp"
#include "gshard/nn/pooling.hpp"

namespace gshard::detail {

/// Sums each window. With `winners`, it takes only the elements whose own window had its maximum at this pixel.
template <class T>
struct window_sum_kernel {
  using A = accumulator_t<T>;

  row_runs runs;
  local_windows windows;
  index_t channels;
  A divisor;
  const T* in;
  const index_t* winners;
  T* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    pack<double> totals{};
    windows.each_pixel(windows.place_of(run.row), [&](index_t tap, index_t pixel) {
      const index_t at = pixel * channels + run.start;
      pack<A> values = load(in + at, run.length);
      if (winners != nullptr) {
        const auto if_won = [own = windows.taps() - 1 - tap](A value, index_t winner) {
          return winner == own ? value : 0;
        };
        values = apply_to_packs(if_won, values, load(winners + at, run.length));
      }
      totals = apply_to_packs(add_op{}, totals, pack_of<double>(values));
    });
    store(apply_to_packs([by = divisor](double total) { return static_cast<A>(total) / by; }, totals),
          out + run.row * channels + run.start, run.length);
  }
};

template <class T>
struct window_max_kernel {
  using A = accumulator_t<T>;

  row_runs runs;
  local_windows windows;
  index_t channels;
  const T* in;
  T* out;
  index_t* winners;  // may be null

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    pack<A> best = uniform_pack<A>(maximum_op::neutral<A>);
    pack<index_t> taps = uniform_pack<index_t>(-1);
    windows.each_pixel(windows.place_of(run.row), [&](index_t tap, index_t pixel) {
      const pack<A> values = load(in + pixel * channels + run.start, run.length);
      const auto winner = [tap](index_t so_far, A old, A next) {
        return so_far < 0 || next > old || (is_nan(next) && !is_nan(old)) ? tap : so_far;
      };
      if (winners != nullptr) taps = apply_to_packs(winner, taps, best, values);
      best = apply_to_packs(maximum_op{}, best, values);
    });
    store(best, out + run.row * channels + run.start, run.length);
    if (winners != nullptr) store(taps, winners + run.row * channels + run.start, run.length);
  }
};

/// The operands and the result of one of those kernels.
struct pooling {
  array in;
  array out;
  local_windows windows;
  index_t channels;
  row_runs runs;

  pooling(const char* operation, const array& x, const window_geometry& geometry)
      : in(with_halos(operation, x, geometry)),
        out(uninitialized(operation, x.ranks, x.type, x.placed, geometry.output_shape(x.shape, x.shape.back()))),
        windows(geometry.between(in, out)),
        channels(out.local.shape.back()),
        runs(windows.output_pixels(), channels, pack_length) {}

  template <class Kernel>
  [[nodiscard]] array run(const Kernel& kernel) const {
    out.space().for_each(runs.size(), runs.cost() * windows.taps(), kernel, in.data().bytes() + out.data().bytes());
    return out;
  }

  /// The mean of each window, or with `winners` the sum of what they pick.
  template <class T>
  [[nodiscard]] array sums(const array& winners = {}) const {
    const auto divisor = static_cast<accumulator_t<T>>(winners.ranks ? 1 : windows.taps());
    return run(window_sum_kernel<T>{runs, windows, channels, divisor, in.values<T>(), winners.values<index_t>(),
                                    out.values<T>()});
  }
};

template <class T>
variable pool_variable(const char* operation, const variable& x, const nn::spatial& size, const nn::window& options,
                       bool takes_maximum) {
  const operation_span span(x, operation);
  dims taps;
  for (int d = 0; d < x.shape.size() - 2; ++d)
    taps.push_back(spatial_option(operation, "the window's size", size, d, x.shape.size() - 2, 0, 1));
  const window_geometry geometry = geometry_of(operation, x.shape, taps, options, true);
  const pooling forward(operation, x, geometry);
  const array winners =
      takes_maximum && source_of(x) ? uninitialized_like(operation, forward.out, dtype::i64) : array{};
  array y =
      takes_maximum
          ? forward.run(window_max_kernel<T>{forward.runs, forward.windows, forward.channels, forward.in.values<T>(),
                                             forward.out.values<T>(), winners.values<index_t>()})
          : forward.sums<T>();
  return recorded(std::move(y), {source_of(x)}, [operation, winners, inverse = geometry.transposed()](pullback& back) {
    const pooling backward(operation, back.take(), inverse);
    back.give(0, backward.sums<T>(winners.ranks ? with_halos(operation, winners, inverse) : winners));
  });
}

}  // namespace gshard::detail
