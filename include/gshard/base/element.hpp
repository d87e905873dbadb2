#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "gshard/base/config.hpp"
#include "gshard/base/eigen.hpp"
#include "gshard/base/error.hpp"

namespace gshard {

using bfloat16 = Eigen::bfloat16;

template <class T>
concept floating_element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, bfloat16>;

/// The types that a tensor can hold.
template <class T>
concept element =
    floating_element<T> || std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t> || std::same_as<T, bool>;

/// The type in which arithmetic on T is done: float for bfloat16, else T.
template <class T>
using accumulator_t = std::conditional_t<std::same_as<T, bfloat16>, float, T>;

namespace detail {

/// For a sum that takes one addend at a time, however many: a running float would drift.
template <class T>
using long_sum_t = std::conditional_t<floating_element<T>, double, T>;

enum class dtype : std::uint8_t { f32, f64, bf16, i32, i64, boolean };

template <class T>
inline constexpr dtype dtype_of = std::same_as<T, float>          ? dtype::f32
                                  : std::same_as<T, double>       ? dtype::f64
                                  : std::same_as<T, bfloat16>     ? dtype::bf16
                                  : std::same_as<T, std::int32_t> ? dtype::i32
                                  : std::same_as<T, std::int64_t> ? dtype::i64
                                                                  : dtype::boolean;

// The arrays' types are spelled out, or nvcc 13 garbles a deduction in Kokkos's headers if they come later.
constexpr std::int64_t bytes_of(dtype type) {
  return std::array<int, 6>{4, 8, 2, 4, 8, 1}[static_cast<std::size_t>(type)];
}

constexpr dtype accumulator_of(dtype type) { return type == dtype::bf16 ? dtype::f32 : type; }

constexpr const char* name_of(dtype type) {
  return std::array<const char*, 6>{
      "float", "double", "bfloat16", "int32", "int64", "bool"}[static_cast<std::size_t>(type)];
}

constexpr bool is_floating(dtype type) { return type == dtype::f32 || type == dtype::f64 || type == dtype::bf16; }

/// Calls visit(T{}) for a floating-point type that is known only at run time.
template <class Visit>
auto with_floating(dtype type, const Visit& visit) {
  if (type == dtype::f64) return visit(double{});
  if (type == dtype::bf16) return visit(bfloat16{});
  return visit(float{});
}

template <class T>
concept scalar = std::is_arithmetic_v<T> || std::same_as<T, bfloat16>;

/// Eigen's own conversion of a bfloat16 writes half a float through a pointer to short, which breaks the aliasing rule.
template <class T>
GSHARD_FUNCTION accumulator_t<T> widened(T value) {
  if constexpr (std::same_as<T, bfloat16>) {
    return Eigen::numext::bit_cast<float>(std::uint32_t{Eigen::numext::bit_cast<std::uint16_t>(value)} << 16U);
  } else {
    return value;
  }
}

/// On a float's bits, or a vector of them: to the nearest, and a tie to the even one.
template <class Bits>
GSHARD_FUNCTION Bits rounded_to_bfloat16(Bits bits) {
  const Bits quiet_nan = (bits & 0x80000000U) | 0x7FC00000U;
  return ((bits & 0x7FFFFFFFU) > 0x7F800000U ? quiet_nan : bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
}

/// Eigen's own takes the signbit of a NaN, which for a square crashes GCC 12's vectoriser when it targets Skylake.
GSHARD_FUNCTION inline bfloat16 narrowed(float value) {
  const std::uint32_t rounded = rounded_to_bfloat16(Eigen::numext::bit_cast<std::uint32_t>(value));
  return Eigen::numext::bit_cast<bfloat16>(static_cast<std::uint16_t>(rounded));
}

/// A static_cast that also reaches bfloat16, which converts only to and from float.
template <class To, class From>
GSHARD_FUNCTION To convert(From value) {
  if constexpr (std::same_as<To, bfloat16>) {
    return narrowed(static_cast<float>(widened(value)));
  } else {
    return static_cast<To>(widened(value));
  }
}

/// A user's scalar as a tensor's element. Floating-point types round it; the others must hold it exactly.
template <class T, scalar Value>
T scalar_as(const char* operation, Value value) {
  if constexpr (std::integral<T>) {
    using limits = std::numeric_limits<T>;
    const auto exact = +widened(value);
    bool fits = false;
    if constexpr (std::integral<Value>) {
      fits = std::cmp_greater_equal(exact, +limits::min()) && std::cmp_less_equal(exact, +limits::max());
    } else {
      fits = exact == std::trunc(exact) && exact >= static_cast<double>(limits::min()) &&
             exact < std::ldexp(1.0, limits::digits);
    }
    if (!fits) {
      fail(error_kind::invalid_argument, operation, ": the scalar ", exact, " is not a value of ",
           name_of(dtype_of<T>));
    }
  }
  return convert<T>(value);
}

}  // namespace detail
}  // namespace gshard
