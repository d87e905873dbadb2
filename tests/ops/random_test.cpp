#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "support/reference.hpp"

namespace test {
namespace {

constexpr gs::random::key key_of_seven(7);

/// Kolmogorov and Smirnov's statistic, scaled so that a true sample exceeds 1.95 once in a thousand.
double misfit(numbers sample, double (*cumulative)(double)) {
  std::ranges::sort(sample);
  const auto count = static_cast<double>(sample.size());
  double worst = 0;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    worst = std::max(worst, std::abs(cumulative(sample[i]) - (static_cast<double>(i) + 0.5) / count));
  }
  return worst * std::sqrt(count);
}

TEST_CASE("pitfall: one key gives the same bits on every mesh") {
  on_planes([](const plane& mesh) {
    const auto draw = [&]<class Spec>(Spec /*spec*/) {
      return std::array{values_of(gs::random::normal<float, Spec>(mesh, {5, 6}, key_of_seven)),
                        values_of(gs::random::uniform<double, Spec>(mesh, {5, 6}, key_of_seven)),
                        values_of(gs::random::uniform<gs::bfloat16, Spec>(mesh, {5, 6}, key_of_seven))};
    };
    const auto alone = draw(spec<whole, whole>{});
    CHECK(std::set(alone[0].begin(), alone[0].end()).size() == 30);
    CHECK(draw(spec<a, whole>{}) == alone);
    CHECK(draw(spec<whole, axes<b, a>>{}) == alone);
    CHECK(draw(spec<a, b>{}) == alone);
    CHECK(draw(partial<spec<b, whole>, a>{}) == alone);
  });
}

TEST_CASE("uniform values are Philox4x32-10's published answer for a zero key and counter") {
  on_line(2, [](const line& mesh) {
    const auto top_bits = [](std::uint32_t word) { return std::ldexp(word >> 8U, -24); };
    CHECK(values_of(gs::random::uniform<float, spec<x>>(mesh, {4}, gs::random::key(0))) ==
          numbers{top_bits(0x6627e8d5), top_bits(0xe169c58d), top_bits(0xbc57ac4c), top_bits(0x9b00dbd8)});
  });
}

TEST_CASE("samples follow their distributions, and neighbours are uncorrelated") {
  on_line(2, [](const line& mesh) {
    constexpr int count = 20000;
    const auto bell = [](double v) { return std::erfc(-v / std::numbers::sqrt2) / 2; };
    const auto flat = [](double v) { return v; };
    CHECK(misfit(values_of(gs::random::normal<float, spec<x>>(mesh, {count}, key_of_seven)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::normal<double, spec<x>>(mesh, {count}, key_of_seven)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::normal<gs::bfloat16, spec<x>>(mesh, {count}, key_of_seven)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::uniform<float, spec<x>>(mesh, {count}, key_of_seven)), flat) < 1.95);
    CHECK(misfit(values_of(gs::random::uniform<double, spec<x>>(mesh, {count}, key_of_seven)), flat) < 1.95);
    CHECK(values_of(gs::max<0>(gs::random::uniform<gs::bfloat16, spec<x>>(mesh, {count}, key_of_seven))) ==
          numbers{255.0 / 256});

    const auto rows = gs::random::normal<float, spec<x, whole>>(mesh, {count, 3}, key_of_seven);
    CHECK(distance(values_of(gs::einsum<"ni,nj->ij">(rows, rows) / count), {1, 0, 0, 0, 1, 0, 0, 0, 1}) <
          5 * std::sqrt(2.0 / count));
  });
}

TEST_CASE("derived keys are all different") {
  std::set<std::uint64_t> keys{key_of_seven.bits()};
  for (const gs::random::key child : gs::random::split<8>(key_of_seven)) {
    keys.insert(child.bits());
    for (std::uint64_t step = 0; step < 8; ++step) keys.insert(gs::random::fold_in(child, step).bits());
  }
  for (std::uint64_t step = 0; step < 8; ++step) keys.insert(gs::random::fold_in(key_of_seven, step).bits());
  CHECK(keys.size() == 1 + 8 + 64 + 8);
}

TEST_CASE("truncated normal values keep those within 2, and have the variance that is left") {
  on_lines([](const line& mesh) {
    const gs::random::key key(4);
    const auto cut = gs::random::truncated_normal<double, spec<x>>(mesh, {40001}, key);
    const auto uncut = gs::random::normal<double, spec<x>>(mesh, {40001}, key);
    CHECK(values_of(cut) == values_of(gs::random::truncated_normal<double, spec<whole>>(mesh, {40001}, key)));
    CHECK(gs::item(gs::max<0>(gs::abs(cut))) < 2);
    CHECK(gs::item(gs::sum(gs::where(gs::abs(uncut) <= 2, gs::abs(cut - uncut), 0))) == 0);
    CHECK(std::abs(gs::item(gs::mean(gs::square(cut))) - 0.7737) < 0.015);
  });
}

TEST_CASE("samples follow the softmax of the logits over the temperature") {
  on_lines([](const line& mesh) {
    const auto logits = 2 * gs::log(gs::iota<float, spec<whole, x>, 1>(mesh, {6000, 4}));
    const gs::random::key key(1);
    const numbers shares = values_of(gs::mean<0>(gs::one_hot<double>(gs::nn::sample(logits, 2, key), 4)));
    CHECK(shares[0] == 0);
    CHECK(distance(shares, {0, 1.0 / 6, 2.0 / 6, 3.0 / 6}) < 0.02);
    CHECK(values_of(gs::nn::sample(logits, 0, key)) == numbers(6000, 3));
    CHECK_ERROR(gs::nn::sample(logits, -1, key), invalid_argument, "temperature");
  });
}

}  // namespace
}  // namespace test
