// The floats of 16 bits, at every value, against the definition of a binary floating-point number.

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "support/meshes.hpp"

namespace test {
namespace {

template <class T>
T with_bits(unsigned bits) {
  return std::bit_cast<T>(static_cast<std::uint16_t>(bits));
}

/// Infinity's bits give the power of two that follows the largest number.
double positive_value(unsigned bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const auto exponent = static_cast<int>(bits >> fraction_bits);
  const double fraction = std::ldexp(bits % (1U << fraction_bits), -fraction_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class T>
void check_every_value(int fraction_bits) {
  const unsigned infinite = 0x8000U - (1U << fraction_bits);
  int wrong = 0;
  const auto expect = [&](float value, unsigned bits) {
    wrong += std::bit_cast<std::uint16_t>(T(value)) == bits && std::bit_cast<std::uint16_t>(T(-value)) == bits + 0x8000U
                 ? 0
                 : 1;
  };
  for (unsigned bits = 0; bits < infinite; ++bits) {
    const double value = positive_value(bits, fraction_bits);
    wrong += float{with_bits<T>(bits)} == value && float{with_bits<T>(bits + 0x8000U)} == -value ? 0 : 1;
    const auto halfway = static_cast<float>((value + positive_value(bits + 1, fraction_bits)) / 2);
    expect(static_cast<float>(value), bits);
    expect(std::nextafter(halfway, 0.0F), bits);
    expect(halfway, bits + bits % 2);
    expect(std::nextafter(halfway, HUGE_VALF), bits + 1);
  }
  expect(std::numeric_limits<float>::max(), infinite);
  expect(HUGE_VALF, infinite);
  for (unsigned bits = infinite + 1; bits < 0x8000U; ++bits) wrong += std::isnan(float{with_bits<T>(bits)}) ? 0 : 1;
  CHECK(wrong == 0);
  CHECK(float{with_bits<T>(infinite)} == HUGE_VALF);
  CHECK(std::isnan(float{T(std::bit_cast<float>(0x7F800001U))}));
}

TEST_CASE("every float of 16 bits widens exactly, and floats round to the nearest or the even one") {
  check_every_value<gs::bfloat16>(7);
  check_every_value<gs::float16>(10);
}

TEST_CASE("floats of 16 bits round after each operation, and mix with other numbers as floats") {
  gs::float16 value(2048);
  value += gs::float16(1);
  CHECK(value == 2048);
  CHECK(value + 1 == 2049);
  CHECK(float{-value / gs::float16(3)} == -682.5);
  CHECK(gs::bfloat16(gs::float16(257)) == 256);
  CHECK(text(gs::bfloat16(1.5)) == "1.5");
  const std::array<float, 4> stepped{value--, --value, value++, ++value};
  CHECK(stepped == std::array<float, 4>{2048, 2046, 2046, 2048});
  CHECK(std::unordered_set{gs::bfloat16(0.0), gs::bfloat16(-0.0), gs::bfloat16(1)}.size() == 2);
  static_assert(!std::is_convertible_v<float, gs::bfloat16> && !std::is_convertible_v<gs::float16, gs::bfloat16>);
}

}  // namespace
}  // namespace test
