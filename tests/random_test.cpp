#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "support/reference.hpp"

namespace test {
namespace {

constexpr gs::random::key seed(7);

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
      return std::array{values_of(gs::random::normal<float, Spec>(mesh, {5, 6}, seed)),
                        values_of(gs::random::uniform<double, Spec>(mesh, {5, 6}, seed)),
                        values_of(gs::random::uniform<gs::bfloat16, Spec>(mesh, {5, 6}, seed))};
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
    CHECK(misfit(values_of(gs::random::normal<float, spec<x>>(mesh, {count}, seed)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::normal<double, spec<x>>(mesh, {count}, seed)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::normal<gs::bfloat16, spec<x>>(mesh, {count}, seed)), bell) < 1.95);
    CHECK(misfit(values_of(gs::random::uniform<float, spec<x>>(mesh, {count}, seed)), flat) < 1.95);
    CHECK(misfit(values_of(gs::random::uniform<double, spec<x>>(mesh, {count}, seed)), flat) < 1.95);
    CHECK(values_of(gs::max<0>(gs::random::uniform<gs::bfloat16, spec<x>>(mesh, {count}, seed))) ==
          numbers{255.0 / 256});

    const auto rows = gs::random::normal<float, spec<x, whole>>(mesh, {count, 3}, seed);
    CHECK(distance(values_of(gs::einsum<"ni,nj->ij">(rows, rows) / count), {1, 0, 0, 0, 1, 0, 0, 0, 1}) <
          5 * std::sqrt(2.0 / count));
  });
}

TEST_CASE("derived keys are all different") {
  std::set<std::uint64_t> keys{seed.bits()};
  for (const gs::random::key child : gs::random::split<8>(seed)) {
    keys.insert(child.bits());
    for (std::uint64_t step = 0; step < 8; ++step) keys.insert(gs::random::fold_in(child, step).bits());
  }
  for (std::uint64_t step = 0; step < 8; ++step) keys.insert(gs::random::fold_in(seed, step).bits());
  CHECK(keys.size() == 1 + 8 + 64 + 8);
}

}  // namespace
}  // namespace test
