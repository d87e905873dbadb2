#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/reference.hpp"

namespace test {
namespace {

TEST_CASE("operands broadcast as in NumPy, and the longer split wins") {
  on_planes([](const plane& mesh) {
    const auto grid = gs::iota<float, spec<axes<a, b>, whole>>(mesh, {3, 2});
    const auto coarse = gs::iota<float, spec<a, whole>>(mesh, {3, 1});
    const auto row = gs::iota<float, spec<whole>>(mesh, {2});
    const auto outer = coarse * 10 + gs::iota<float, spec<whole, b>>(mesh, {1, 3});
    const auto mixed = (grid - coarse) * (row + 1);
    static_assert(has_spec<decltype(mixed), spec<axes<a, b>, whole>> && has_spec<decltype(outer), spec<a, b>>);
    CHECK(mesh.traffic().total().calls == 0);
    CHECK(values_of(mixed) == numbers{0, 2, 1, 4, 2, 6});
    CHECK(values_of(outer) == numbers{0, 1, 2, 10, 11, 12, 20, 21, 22});
    CHECK(values_of(grid + gs::full<float, spec<whole, whole>>(mesh, {1, 1}, 1)) == numbers{1, 2, 3, 4, 5, 6});
    CHECK(values_of(row + gs::zeros<float, spec<a, whole>>(mesh, {0, 1})).empty());
    CHECK_ERROR((grid + gs::zeros<float, spec<whole>>(mesh, {3})), shape, "operator+", "cannot broadcast");
    CHECK_ERROR((grid * gs::zeros<float, spec<a, whole>>(mesh, {1, 2})), shape, "operator*", "dimension 0 is split");
  });
}

TEST_CASE("operators, comparisons and selection") {
  on_line(2, [](const line& mesh) {
    const auto p = gs::from_global<spec<x>>(mesh, {4}, numbers{1, 2, 3, nan});
    const auto q = gs::from_global<spec<whole>>(mesh, {4}, numbers{4, 2, -2, 0});
    CHECK(distance(values_of(6 / p - q / 2), {4, 2, 3, nan}) == 0);
    CHECK(values_of(p == q) == numbers{0, 1, 0, 0});
    CHECK(values_of(p != q) == numbers{1, 0, 1, 1});
    CHECK(values_of(p < q) == numbers{1, 0, 0, 0});
    CHECK(values_of(p <= q) == numbers{1, 1, 0, 0});
    CHECK(values_of(p > q) == numbers{0, 0, 1, 0});
    CHECK(values_of(2 >= p) == numbers{1, 1, 0, 0});
    CHECK(values_of((p > 1 && q > 0) || !(q >= 0)) == numbers{0, 1, 1, 0});
    CHECK(distance(values_of(gs::minimum(p, q)), {1, 2, -2, nan}) == 0);
    CHECK(distance(values_of(gs::maximum(q, p)), {4, 2, 3, nan}) == 0);
    CHECK(values_of(gs::where(q > 0, p, q)) == numbers{1, 2, -2, 0});
    CHECK(values_of(gs::where(q > 0, -inf, q)) == numbers{-inf, -inf, -2, 0});
    CHECK(values_of(gs::where(p > 1, 1.5F, 0)) == numbers{0, 1.5, 1.5, 0});

    auto total = q;
    total += 2;
    total *= q;
    total -= q;
    total /= 2;
    CHECK(values_of(total) == numbers{10, 3, 1, 0});
    CHECK(values_of(q) == numbers{4, 2, -2, 0});
    CHECK_ERROR((total += gs::zeros<double, spec<whole>>(mesh, {3})), shape, "cannot broadcast");
    CHECK(values_of(total) == numbers{10, 3, 1, 0});
  });
}

TEST_CASE("integers wrap, and neither division nor a cast is ever undefined") {
  on_line(1, [](const line& mesh) {
    const auto n = gs::from_global<spec<x>>(mesh, {4}, std::array{7, -7, INT32_MIN, INT32_MAX});
    CHECK(values_of(n / gs::from_global<spec<x>>(mesh, {4}, std::array{2, 2, -1, 0})) == numbers{3, -3, INT32_MIN, 0});
    CHECK(values_of(n + 1) == numbers{8, -6, INT32_MIN + 1, INT32_MIN});
    CHECK(values_of(gs::abs(n)) == numbers{7, 7, INT32_MIN, INT32_MAX});
    const auto r = gs::from_global<spec<x>>(mesh, {5}, numbers{-2.9, nan, 1e30, -inf, 0});
    CHECK(values_of(gs::cast<std::int32_t>(r)) == numbers{-2, 0, INT32_MAX, INT32_MIN, 0});
    CHECK(gs::to_vector(gs::cast<std::int64_t>(gs::cast<float>(r)))[2] == INT64_MAX);
    CHECK(values_of(gs::cast<gs::bfloat16>(gs::cast<bool>(r))) == numbers{1, 1, 1, 1, 0});
    const auto halved = gs::cast<gs::bfloat16>(r) * 0.5;
    static_assert(std::same_as<gs::element_of<decltype(halved)>, gs::bfloat16>);
  });
}

TEST_CASE("partials pass through linear operations without communicating") {
  on_planes([](const plane& mesh) {
    const auto p = tensor_of<float, partial<spec<whole>, a>>(mesh, {{3}, {1, 2, 3}});
    const auto q = tensor_of<float, partial<spec<whole>, b>>(mesh, {{3}, {2, 0, -1}});
    const auto split = tensor_of<float, spec<b>>(mesh, {{3}, {1, 2, 4}});
    const auto linear = gs::cast<double>((p + p * 3 - -p) / split);
    const auto product = p * q;
    static_assert(has_spec<decltype(linear), partial<spec<b>, a>> &&
                  has_spec<decltype(product), partial<spec<whole>, a, b>>);
    CHECK(mesh.traffic().total().calls == 0);
    CHECK(values_of(linear) == numbers{5, 5, 3.75});
    CHECK(values_of(product) == numbers{2, 0, -3});
  });
}

template <class T>
void check_functions(const line& mesh, double roundings) {
  numbers inputs{0, 1e-40, 1e-310, 1e-6, 86.5, 88.5, -88.5, -100, 709.5, -740, 1e30, -1e30, inf, -inf, nan};
  for (int i = -60; i <= 60; ++i) inputs.push_back(i / 6.0);
  const auto t = gs::cast<T>(gs::from_global<spec<x>>(mesh, {inputs.size()}, inputs));
  inputs = values_of(t);
  const auto check = [&](const char* name, const numbers& got, double (*function)(double)) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto expected = gs::detail::convert<double>(gs::detail::convert<T>(function(inputs[i])));
      const auto epsilon = gs::detail::convert<double>(std::numeric_limits<T>::epsilon());
      CHECK_MESSAGE(distance({got[i]}, {expected}) <= roundings * epsilon, std::string(name), '(', inputs[i],
                    ") = ", got[i]);
    }
  };
#define CHECK_FUNCTION(name, formula) check(#name, values_of(gs::name(t)), [](double v) -> double { return formula; })
  CHECK_FUNCTION(abs, std::abs(v));
  CHECK_FUNCTION(square, v * v);
  CHECK_FUNCTION(sqrt, std::sqrt(v));
  CHECK_FUNCTION(rsqrt, 1 / std::sqrt(v));
  CHECK_FUNCTION(exp, std::exp(v));
  CHECK_FUNCTION(expm1, std::expm1(v));
  CHECK_FUNCTION(log, std::log(v));
  CHECK_FUNCTION(log1p, std::log1p(v));
  CHECK_FUNCTION(sin, std::sin(v));
  CHECK_FUNCTION(cos, std::cos(v));
  CHECK_FUNCTION(tanh, std::tanh(v));
  CHECK_FUNCTION(erf, std::erf(v));
  CHECK_FUNCTION(floor, std::floor(v));
  CHECK_FUNCTION(ceil, std::ceil(v));
  CHECK_FUNCTION(round, std::nearbyint(v));
  CHECK_FUNCTION(isnan, std::isnan(v) ? 1 : 0);
  CHECK_FUNCTION(isinf, std::isinf(v) ? 1 : 0);
  CHECK_FUNCTION(isfinite, std::isfinite(v) ? 1 : 0);
  CHECK_FUNCTION(relu, std::isnan(v) ? v : std::max(v, 0.0));
  CHECK_FUNCTION(sigmoid, 1 / (1 + std::exp(-v)));
  CHECK_FUNCTION(softplus, v > 40 ? v : std::log1p(std::exp(v)));
  CHECK_FUNCTION(silu, v / (1 + std::exp(-v)));
  CHECK_FUNCTION(gelu, v * (1 + std::erf(v / std::numbers::sqrt2)) / 2);
  CHECK_FUNCTION(gelu_tanh, v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + 0.044715 * v * v * v))) / 2);
#undef CHECK_FUNCTION
  check("pow", values_of(gs::pow(t, 3)), [](double v) { return v * v * v; });
}

TEST_CASE("functions match <cmath>, at the extremes too") {
  on_line(3, [](const line& mesh) {
    check_functions<float>(mesh, 4);
    check_functions<double>(mesh, 4);
    check_functions<gs::bfloat16>(mesh, 1);
  });
}

TEST_CASE("an element's bits do not depend on where in a shard it lies") {
  on_lines([](const line& mesh) {
    const auto all = gs::random::normal<float, spec<whole>>(mesh, {101}, gs::random::key(1));
    CHECK(values_of(gs::tanh(gs::exp(gs::shard<spec<x>>(all)))) == values_of(gs::tanh(gs::exp(all))));
  });
}

TEST_CASE("a scalar that an integer tensor cannot hold is refused") {
  on_line(1, [](const line& mesh) {
    const auto n = gs::iota<std::int32_t, spec<x>>(mesh, {3});
    CHECK_ERROR(n < (std::int64_t{1} << 32), invalid_argument, "operator<: the scalar", "not a value of int32");
    CHECK_ERROR((gs::full<std::int64_t, spec<x>>(mesh, {1}, inf)), invalid_argument, "full: the scalar inf");
    CHECK_ERROR((gs::full<std::int32_t, spec<x>>(mesh, {1}, 2.7)), invalid_argument, "full: the scalar 2.7");
    CHECK(gs::item(gs::full<std::int64_t, spec<x>>(mesh, {1}, INT64_MAX)) == INT64_MAX);
  });
}

template <class T>
bool is_nan(T /*anything*/) {  // NOLINT(performance-unnecessary-value-param): the same signature as ours
  return true;
}

TEST_CASE("the library's helpers do not clash with a user's own") {
  CHECK(is_nan(gs::sharded_tensor<float, plane, partial<spec<a>, b>>{}));
  CHECK(is_nan(spec<axes<a, b>>{}));
}

TEST_CASE("every bfloat16, and the floats at and around each tie, convert as Eigen's do") {
  std::vector<float> wide;
  for (std::uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const std::uint32_t low : {0U, 0x7FFFU, 0x8000U, 0x8001U})
      wide.push_back(std::bit_cast<float>(high << 16U | low));
  }
  on_line(1, [&](const line& mesh) {
    const auto narrow = gs::cast<gs::bfloat16>(gs::from_global<spec<whole>>(mesh, {std::ssize(wide)}, wide));
    const auto rounded = gs::to_vector(gs::cast<float>(narrow));
    CHECK(std::ranges::equal(wide, rounded, [](float before, float after) {
      return std::uint32_t{std::bit_cast<std::uint16_t>(gs::bfloat16(before))} << 16U ==
             std::bit_cast<std::uint32_t>(after);
    }));
  });
}

}  // namespace
}  // namespace test
