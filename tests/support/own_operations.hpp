#pragma once

// Operations as a user would write them.

#include "support/meshes.hpp"

namespace test {

template <class T, std::size_t N>
using view_of = gs::local_view<T, N>;

/// scale · x·w.
struct own_product {
  using signature = gs::signature<"own_product", "...k,kn->...n">;
  static constexpr std::array linear_in{0, 1};
  double scale = 1;

  void operator()(const gs::execution_space& space, view_of<double, 2> y, view_of<const double, 2> in,
                  view_of<const double, 2> w) const {
    const double factor = scale;
    space.parallel_for(
        y.shape()[0], GSHARD_LAMBDA(std::int64_t row) {
          for (std::int64_t k = 0; k < w.shape()[0]; ++k) {
            for (std::int64_t n = 0; n < w.shape()[1]; ++n) y(row, n) += factor * in(row, k) * w(k, n);
          }
        });
  }

  void gradient(const gs::execution_space& space, view_of<double, 2> dx, view_of<double, 2> dw,
                view_of<const double, 2> dy, view_of<const double, 2> in, view_of<const double, 2> w) const {
    const double factor = scale;
    space.parallel_for(
        w.shape()[0], GSHARD_LAMBDA(std::int64_t k) {
          for (std::int64_t row = 0; row < in.shape()[0]; ++row) {
            for (std::int64_t n = 0; n < w.shape()[1]; ++n) {
              dx(row, k) += factor * dy(row, n) * w(k, n);
              dw(k, n) += factor * dy(row, n) * in(row, k);
            }
          }
        });
  }

  static gs::operation_cost cost(const gs::operation_sizes& local) {
    return {.flops = 2.0 * static_cast<double>(local['.'] * local['k'] * local['n'])};
  }
};

/// Each row's largest element, and where it is.
struct row_peak {
  using signature = gs::signature<"row_peak", "...[n]->...,...", void, std::int32_t>;
  static constexpr bool writes_every_element = true;

  GSHARD_FUNCTION static std::int32_t place_in(view_of<const double, 2> in, std::int64_t row) {
    std::int32_t best = 0;
    for (std::int32_t n = 1; n < in.shape()[1]; ++n) best = in(row, n) > in(row, best) ? n : best;
    return best;
  }

  void operator()(const gs::execution_space& space, view_of<double, 1> peak, view_of<std::int32_t, 1> place,
                  view_of<const double, 2> in) const {
    space.parallel_for(
        peak.size(), GSHARD_LAMBDA(std::int64_t row) {
          place[row] = place_in(in, row);
          peak[row] = in(row, place[row]);
        });
  }

  static void gradient(const gs::execution_space& space, view_of<double, 2> dx, view_of<const double, 1> dy,
                       view_of<const double, 2> in) {
    space.parallel_for(dy.size(), GSHARD_LAMBDA(std::int64_t row) { dx(row, place_in(in, row)) = dy[row]; });
  }
};

}  // namespace test
