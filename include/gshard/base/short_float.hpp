#pragma once

// The two floating-point types of 16 bits.

#include <bit>
#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <ostream>
#include <type_traits>
#include <utility>

#include "gshard/base/config.hpp"

namespace gshard {

namespace detail {

/// The element type that has the same bits as another library's type. interop/eigen.hpp adds Eigen's.
template <class T>
struct same_bits {
  using type = T;
};

template <class T>
using element_for = typename same_bits<T>::type;

template <class Other, class Own>
concept foreign_form_of = !std::same_as<Other, Own> && std::same_as<element_for<Other>, Own>;

/// On a float's bits, or a vector of them: to the nearest, and a tie to the even one.
template <class Bits>
GSHARD_FUNCTION constexpr Bits rounded_to_bfloat16(Bits bits) {
  const Bits quiet_nan = (bits & 0x80000000U) | 0x7FC00000U;
  return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? quiet_nan : bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

namespace tag {

// A format converts between its bits and a float's. It selects by masks, so that compilers can vectorise it.

struct bfloat16_format {
  static constexpr int fraction_bits = 7;

  GSHARD_FUNCTION static constexpr std::uint32_t widen(std::uint32_t bits) { return bits << 16U; }
  GSHARD_FUNCTION static constexpr std::uint32_t narrow(std::uint32_t bits) { return rounded_to_bfloat16(bits); }
};

struct float16_format {
  static constexpr int fraction_bits = 10;

  GSHARD_FUNCTION static constexpr std::uint32_t widen(std::uint32_t bits) {
    const std::uint32_t size = bits & 0x7FFFU;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<std::int32_t>(size)) * 0x1p-24F);
    const std::uint32_t normal = (size << 13U) + select(size < 0x7C00U, bias_gap, 2 * bias_gap);
    return (bits & 0x8000U) << 16U | select(size < 0x400U, subnormal, normal);
  }

  GSHARD_FUNCTION static constexpr std::uint32_t narrow(std::uint32_t bits) {
    const std::uint32_t size = bits & 0x7FFFFFFFU;
    // The floats above a half are 2^-24 apart, as subnormal numbers are, so the addition does the rounding.
    const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) & 0x7FFU;
    const std::uint32_t normal = (size - bias_gap + 0xFFFU + ((size >> 13U) & 1U)) >> 13U;
    const std::uint32_t finite = select(size < 0x38800000U, subnormal, normal);
    const std::uint32_t infinite_or_nan = select(size > 0x7F800000U, 0x7E00U, 0x7C00U);
    return (bits >> 16U & 0x8000U) | select(size < 0x47800000U, finite, infinite_or_nan);
  }

 private:
  static constexpr std::uint32_t bias_gap = (127U - 15U) << 23U;

  GSHARD_FUNCTION static constexpr std::uint32_t select(bool condition, std::uint32_t a, std::uint32_t b) {
    return b ^ ((a ^ b) & (0U - static_cast<std::uint32_t>(condition)));
  }
};

template <class Self, class Format>
class short_float {
 public:
  template <class Number>
    requires(std::is_convertible_v<Number, float> && !foreign_form_of<Number, Self>)
  GSHARD_FUNCTION constexpr explicit short_float(Number value)
      : bits_(static_cast<std::uint16_t>(Format::narrow(std::bit_cast<std::uint32_t>(static_cast<float>(value))))) {}

  template <foreign_form_of<Self> Other>
  constexpr short_float(Other value) : bits_(std::bit_cast<std::uint16_t>(value)) {}

  GSHARD_FUNCTION constexpr operator float() const { return std::bit_cast<float>(Format::widen(bits_)); }

  template <foreign_form_of<Self> Other>
  constexpr operator Other() const {
    return std::bit_cast<Other>(bits_);
  }

  // Comparisons, and arithmetic with other types, go by way of float.
  GSHARD_FUNCTION friend constexpr Self operator+(Self a, Self b) { return Self(float{a} + float{b}); }
  GSHARD_FUNCTION friend constexpr Self operator-(Self a, Self b) { return Self(float{a} - float{b}); }
  GSHARD_FUNCTION friend constexpr Self operator*(Self a, Self b) { return Self(float{a} * float{b}); }
  GSHARD_FUNCTION friend constexpr Self operator/(Self a, Self b) { return Self(float{a} / float{b}); }
  GSHARD_FUNCTION friend constexpr Self operator-(Self a) { return Self(-float{a}); }
  GSHARD_FUNCTION friend constexpr Self& operator+=(Self& a, Self b) { return a = a + b; }
  GSHARD_FUNCTION friend constexpr Self& operator-=(Self& a, Self b) { return a = a - b; }
  GSHARD_FUNCTION friend constexpr Self& operator*=(Self& a, Self b) { return a = a * b; }
  GSHARD_FUNCTION friend constexpr Self& operator/=(Self& a, Self b) { return a = a / b; }
  GSHARD_FUNCTION friend constexpr Self& operator++(Self& a) { return a += Self(1); }
  GSHARD_FUNCTION friend constexpr Self& operator--(Self& a) { return a -= Self(1); }
  GSHARD_FUNCTION friend constexpr Self operator++(Self& a, int) { return std::exchange(a, a + Self(1)); }
  GSHARD_FUNCTION friend constexpr Self operator--(Self& a, int) { return std::exchange(a, a - Self(1)); }
  friend std::ostream& operator<<(std::ostream& out, Self x) { return out << float{x}; }

 private:
  friend Self;
  short_float() = default;

  std::uint16_t bits_ = 0;
};

}  // namespace tag

template <class T, class Format>
struct short_float_limits : std::numeric_limits<float> {
 private:
  static constexpr unsigned unit = 1U << Format::fraction_bits;  // of the exponent
  static constexpr unsigned infinite = 0x8000U - unit;
  static constexpr int bias = (1 << (14 - Format::fraction_bits)) - 1;

  static constexpr T of(unsigned bits) { return std::bit_cast<T>(static_cast<std::uint16_t>(bits)); }

 public:
  static constexpr bool is_iec559 = false;
  static constexpr int digits = Format::fraction_bits + 1;
  static constexpr int digits10 = Format::fraction_bits * 30103 / 100000;
  static constexpr int max_digits10 = digits * 30103 / 100000 + 2;
  static constexpr int min_exponent = 2 - bias;
  static constexpr int max_exponent = bias + 1;
  static constexpr int min_exponent10 = (1 - bias) * 30103 / 100000;
  static constexpr int max_exponent10 = max_exponent * 30103 / 100000;

  static constexpr T min() { return of(unit); }
  static constexpr T max() { return of(infinite - 1); }
  static constexpr T lowest() { return -max(); }
  static constexpr T denorm_min() { return of(1); }
  static constexpr T epsilon() { return T(1.0F / unit); }
  static constexpr T round_error() { return T(0.5F); }
  static constexpr T infinity() { return of(infinite); }
  static constexpr T quiet_NaN() { return of(infinite | unit / 2); }
  static constexpr T signaling_NaN() { return of(infinite | unit / 4); }
};

}  // namespace detail

/// A float with 8 bits of precision. It is made explicitly from any number, by rounding to the nearest, and converts to
/// float. It has the arithmetic operators, std::numeric_limits and std::hash.
struct bfloat16 : detail::tag::short_float<bfloat16, detail::tag::bfloat16_format> {
  using short_float::short_float;
};

/// The same for IEEE's half precision, which has 11 bits and reaches only to 65,504.
struct float16 : detail::tag::short_float<float16, detail::tag::float16_format> {
  using short_float::short_float;
};

}  // namespace gshard

template <>
struct std::numeric_limits<gshard::bfloat16>
    : gshard::detail::short_float_limits<gshard::bfloat16, gshard::detail::tag::bfloat16_format> {};

template <>
struct std::numeric_limits<gshard::float16>
    : gshard::detail::short_float_limits<gshard::float16, gshard::detail::tag::float16_format> {};

template <>
struct std::hash<gshard::bfloat16> : std::hash<float> {};

template <>
struct std::hash<gshard::float16> : std::hash<float> {};
