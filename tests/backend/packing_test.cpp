// Packed matrices, and their products on each instruction set.

#include <cmath>

#include <gshard/backend/gemm.hpp>
#include <gshard/backend/packing.hpp>

#include "support/gradients.hpp"
#include "support/kernel_sets.hpp"
#include "support/strided.hpp"

namespace test {
namespace {

using gs::packing;
using gs::detail::dtype;

/// A row-major matrix in tensor memory.
struct held_matrix {
  gs::detail::executor* space;
  gs::detail::buffer memory;
  gs::detail::matrix values;

  held_matrix(gs::detail::executor& on, const dense& from) : space(&on) {
    std::vector<float> narrow(from.values.size());
    std::ranges::transform(from.values, narrow.begin(), gs::detail::convert<float, double>);
    memory = on.upload<float>("test", narrow);
    values = gs::detail::matrix::dense(memory.get(), dtype::f32, from.shape[0], from.shape[1]);
  }

  [[nodiscard]] dense read() const {
    std::vector<float> narrow(static_cast<std::size_t>(values.rows * values.columns));
    space->to_host(narrow.data(), memory.get(), 4 * std::ssize(narrow));
    return {{values.rows, values.columns}, {narrow.begin(), narrow.end()}};
  }

  [[nodiscard]] dense after_packing(packing format) const {
    const held_matrix back(*space, read());
    unpack_matrix(*space, back.values, packed_copy(*space, values, format).values);
    return back.read();
  }

  [[nodiscard]] dense times_packed(const held_matrix& right, packing format) const {
    const held_matrix sums(*space, smooth({values.rows, right.values.columns}, 0));
    const gs::detail::owned_matrix panels = packed_copy(*space, right.values, format);
    gemm(*space, {std::array{gs::detail::matrix_product{values, panels.values, sums.values}}});
    return sums.read();
  }
};

dense bell_shaped(const position& shape) {
  std::mt19937 bits(1);  // NOLINT(bugprone-random-generator-seed): so that a failure repeats
  std::normal_distribution<double> draw;
  return tabulated(shape, [&](const position& /*at*/) { return static_cast<float>(draw(bits)); });
}

double mean_square_error(const numbers& got, const numbers& expected) {
  double total = 0;
  for (std::size_t i = 0; i < got.size(); ++i) total += (got[i] - expected[i]) * (got[i] - expected[i]);
  return total / static_cast<double>(got.size());
}

/// Blocks of 32 rows, each scaled so that its largest value is the code `extreme`, as in GGUF's Q8_0 and Q4_0.
numbers rounded_to_nearest(dense w, double extreme, double highest) {
  each_position({w.shape[0] / 32, w.shape[1]}, [&](const position& block) {
    const auto at = [&](std::int64_t k) -> double& { return w.values[w.offset({32 * block[0] + k, block[1]})]; };
    double largest = 0;
    for (std::int64_t k = 0; k < 32; ++k) largest = std::abs(at(k)) > std::abs(largest) ? at(k) : largest;
    const double scale = largest / extreme;
    for (std::int64_t k = 0; k < 32; ++k) at(k) = std::min(std::round(at(k) / scale), highest) * scale;
  });
  return w.values;
}

TEST_CASE("quantising loses about as much as plain rounding in 8 bits, and less in fewer than its 4.5") {
  gs::detail::context alone(grid_of({1}), 0, {.workers = workers_or(2)});
  const dense w = bell_shaped({256, 75});
  const auto error_of = [&](packing format) {
    return mean_square_error(held_matrix(alone.space(), w).after_packing(format).values, w.values);
  };
  CHECK(error_of(packing::exact) == 0);
  CHECK(error_of(packing::int8) < 1.05 * mean_square_error(rounded_to_nearest(w, 127, 127), w.values));
  CHECK(error_of(packing::int4) < 0.95 * mean_square_error(rounded_to_nearest(w, -8, 7), w.values));
}

TEST_CASE("blocks that are zero, constant, tiny or huge keep their values, and one that is not finite shows") {
  gs::detail::context alone(grid_of({1}), 0, {.workers = 1});
  const numbers sizes{0, 3, -3, 1e-30, 1e37, nan, inf};
  const dense w = tabulated({70, 14}, [&](const position& at) {
    return sizes[static_cast<std::size_t>(at[1] / 2)] * (at[1] % 2 == 0 ? 1 : static_cast<double>(at[0] % 16 - 5) / 10);
  });
  for (const packing format : {packing::int8, packing::int4}) {
    const dense got = held_matrix(alone.space(), w).after_packing(format);
    each_position(w.shape, [&](const position& at) {
      const double size = std::abs(sizes[static_cast<std::size_t>(at[1] / 2)]);
      const double error = std::abs(got.values[w.offset(at)] - w.values[w.offset(at)]);
      CHECK((std::isfinite(size) ? error <= size / 100 : std::isnan(error)));
    });
  }
}

/// Whole numbers with 127 or its negative in every block, which 8 bits therefore hold exactly.
dense full_scale_rows(const position& shape, chooser& pick) {
  return tabulated(shape, [&](const position& at) {
    if (at[0] < 2) return at[0] == 0 ? 127.0 : -127.0;
    return static_cast<double>(at[1] % 32 == 0 ? 127 : pick.from(-127, 127));
  });
}

TEST_CASE("a product with quantised weights is that of their values, on every instruction set") {
  with_each_kernel_set(2, [](gs::detail::executor& space) {
    chooser pick(0);
    for (const position& sizes : {position{1, 64, 64}, {7, 33, 5}, {29, 200, 70}, {3, 4200, 17}}) {
      const dense left = full_scale_rows({sizes[0], sizes[1]}, pick);
      dense right = bell_shaped({sizes[1], sizes[2]});
      // The largest sums that a block can have, of either sign.
      each_position({sizes[1], 2}, [&](const position& at) { right.values[right.offset(at)] = at[1] == 0 ? 1 : -1; });
      for (const packing format : {packing::int8, packing::int4}) {
        const held_matrix weights(space, right);
        const dense expected = naive_einsum({"mk", "kn"}, "mn", {left, weights.after_packing(format)});
        const dense got = held_matrix(space, left).times_packed(weights, format);
        CHECK(std::sqrt(mean_square_error(got.values, expected.values)) < 1e-6 * 127 * static_cast<double>(sizes[1]));
      }
    }
  });
}

TEST_CASE("activations lose no more than 8 bits must, and one that is not finite shows in its row alone") {
  with_each_kernel_set(1, [](gs::detail::executor& space) {
    dense left = bell_shaped({5, 128});
    const held_matrix weights(space, bell_shaped({128, 20}));
    for (const packing format : {packing::int8, packing::int4}) {
      left.values[0] = left.values[128] = 0;
      const dense expected = naive_einsum({"mk", "kn"}, "mn", {left, weights.after_packing(format)});
      const dense got = held_matrix(space, left).times_packed(weights, format);
      // Steps of under 3.5 / 127 have a variance of a twelfth of their square.
      CHECK(mean_square_error(got.values, expected.values) < 128 * (3.5 / 127) * (3.5 / 127) / 12);
      left.values[0] = nan;
      left.values[128] = inf;
      const dense spoiled = held_matrix(space, left).times_packed(weights, format);
      for (std::size_t i = 0; i < got.values.size(); ++i)
        CHECK((i < 40 ? !std::isfinite(spoiled.values[i]) : spoiled.values[i] == got.values[i]));
    }
  });
}

}  // namespace
}  // namespace test
