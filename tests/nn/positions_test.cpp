// The ways in which attention learns of positions.

#include <algorithm>
#include <cmath>
#include <complex>

#include "support/gradients.hpp"

namespace test {
namespace {

using split_heads = spec<a, whole, b, whole>;

template <class X>
X turned_from(const X& t, std::int64_t first, std::int64_t count) {
  return gs::nn::rotary(t, gs::iota<std::int64_t, spec<whole>>(t.mesh(), {count}) + first, 100);
}

TEST_CASE("rotary multiplies each pair of coordinates by a complex number") {
  const dense in = smooth({2, 3, 3, 40}, 1);
  for (const std::int64_t count : {3, 1}) {
    numbers expected = in.values;
    each_position({2, 3, 3, 20}, [&](const position& at) {
      const std::size_t i = in.offset(at);
      const double angle = static_cast<double>(7 + at[1] % count) * std::pow(100, static_cast<double>(at[3]) / -20);
      const auto pair = std::complex(in.values[i], in.values[i + 20]) * std::polar(1.0, angle);
      expected[i] = pair.real();
      expected[i + 20] = pair.imag();
    });
    on_planes([&](const plane& mesh) {
      CHECK(distance(values_of(turned_from(tensor_of<double, split_heads>(mesh, in), 7, count)), expected) < 1e-13);
      CHECK(distance(values_of(turned_from(tensor_of<gs::bfloat16, split_heads>(mesh, in), 7, count)), expected) <
            3.0 / 256);
      CHECK_ERROR(turned_from(tensor_of<double, split_heads>(mesh, in), 0, 2), shape, "which is [2], must be 3");
      CHECK_ERROR(turned_from(gs::zeros<double, split_heads>(mesh, {1, 1, 1, 3}), 0, 1), shape, "an even D");
    });
  }
  check_gradients<split_heads>("rotary", {smooth({2, 2, 3, 4}, 1)}, [](const auto& t) { return turned_from(t, 1, 2); });
}

TEST_CASE("rotary takes positions for each sequence, and any frequencies") {
  const dense in = smooth({3, 2, 3, 4}, 1);
  const std::vector places{0, 1, 1000000, 1000001, 5, 3};
  const gs::nn::rope turns{{0.3, 0.001}, 1.5};
  numbers expected = in.values;
  each_position({3, 2, 3, 2}, [&](const position& at) {
    const std::size_t i = in.offset(at);
    const double angle = places[static_cast<std::size_t>(at[0] * 2 + at[1])] * turns.frequencies[i % 2];
    const auto pair = std::complex(in.values[i], in.values[i + 2]) * std::polar(1.5, angle);
    expected[i] = pair.real();
    expected[i + 2] = pair.imag();
  });
  on_planes([&](const plane& mesh) {
    const auto t = tensor_of<float, split_heads>(mesh, in);
    const auto at = gs::from_global<spec<whole, whole>>(mesh, {3, 2}, places);
    CHECK(distance(values_of(gs::nn::rotary(t, at, turns)), expected) < 1e-6);
    CHECK_ERROR(gs::nn::rotary(t, gs::slice<0>(at, 0, 2), turns), shape, "dimension 0 of operand 1, which is [2, 2]");
    CHECK_ERROR(gs::nn::rotary(t, at, gs::nn::rope::plain(6)), shape, "a D of 6");
  });
  CHECK(distance(gs::nn::rope::ntk(6, 1000, 4).frequencies, {1, 0.1 / 2, 0.01 / 4}) < 1e-15);
  CHECK_ERROR(gs::nn::rope::yarn(4, 100, {.factor = 2}), invalid_argument, "original_length");
}

TEST_CASE("relative_bias has T5's buckets") {
  // The least distance in each bucket past the exact ones, as Transformers has them.
  const std::vector<std::int64_t> both_ways{8, 12, 16, 23, 32, 46, 64, 91};
  const std::vector<std::int64_t> one_way{16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113};
  const auto bucket_of = [](std::int64_t apart, const std::vector<std::int64_t>& starts) {
    return std::min(apart, starts[0] - 1) + (std::ranges::upper_bound(starts, apart) - starts.begin());
  };
  for (const bool bidirectional : {true, false}) {
    const std::int64_t queries = bidirectional ? 140 : 2;
    numbers expected;
    each_position({3, queries, 140}, [&](const position& at) {
      const std::int64_t ahead = at[2] - (140 - queries + at[1]);
      const std::int64_t bucket = bidirectional ? bucket_of(std::abs(ahead), both_ways) + (ahead > 0 ? 16 : 0)
                                                : bucket_of(std::max<std::int64_t>(-ahead, 0), one_way);
      expected.push_back(static_cast<double>(32 * at[0] + bucket));
    });
    on_lines([&](const line& mesh) {
      const auto table = gs::iota<float, spec<x, whole>>(mesh, {3, 32});
      CHECK(distance(values_of(gs::nn::relative_bias(table, queries, 140, {bidirectional})), expected) == 0);
      CHECK_ERROR(gs::nn::relative_bias(table, 1, 1, {.max_distance = 8}), invalid_argument, "32 buckets");
    });
  }
}

TEST_CASE("attention adds its bias to the scaled scores") {
  on_planes([](const plane& mesh) {
    const auto t = tensor_of<double, split_heads>(mesh, smooth({2, 131, 3, 2}, 1));
    const auto bias = tensor_of<double, spec<b, whole, whole>>(mesh, smooth({3, 131, 131}, 2));
    const auto scores = gs::einsum<"bqhd,bkhd->bhqk">(t, t) * 0.5 + bias;
    const numbers expected = values_of(gs::einsum<"bhqk,bkhd->bqhd">(gs::softmax<3>(scores), t));
    CHECK(distance(values_of(gs::nn::attention(t, t, t, {.scale = 0.5, .bias = bias})), expected) < 1e-14);
    CHECK_ERROR(gs::nn::attention(t, t, t, {.bias = gs::slice<2>(bias, 0, 5)}), shape, "the bias is [3, 131, 5]");
  });
  const auto attend_causally = [](const auto& t, const auto& table) {
    const std::int64_t length = t.shape()[1];
    return gs::nn::attention(
        t, t, t, {.causal = true, .scale = 0.7, .bias = gs::nn::relative_bias(table, length, length, {false})});
  };
  check_gradients<split_heads, spec<b, whole>>("bias", {smooth({3, 3, 3, 2}, 1), smooth({3, 4}, 2)}, attend_causally);
  check_gradients<split_heads, spec<b, whole>>("two blocks", {smooth({1, 130, 1, 1}, 1), smooth({1, 8}, 2)},
                                               attend_causally);
}

}  // namespace
}  // namespace test
