#pragma once

// What the table of element types gives: concepts and traits at compile time, and `dtype` at run time.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "gshard/base/config.hpp"
#include "gshard/base/element_table.hpp"
#include "gshard/base/error.hpp"
#include "gshard/base/short_float.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-branch-clone): the arguments are types, and rows may be alike

namespace gshard {

namespace detail {

#define GSHARD_ROW(x, id, ...) id,
enum class dtype : std::uint8_t { GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, ) };
#undef GSHARD_ROW

template <class T>
struct element_traits {
  using accumulator = T;
};

#define GSHARD_ROW(x, name, T, A, ...)       \
  template <>                                \
  struct element_traits<T> {                 \
    using accumulator = A;                   \
    static constexpr dtype id = dtype::name; \
  };
GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )
#undef GSHARD_ROW

}  // namespace detail

/// The types that a tensor can hold: float, double, bfloat16, float16, std::int8_t, std::uint8_t, std::int32_t,
/// std::int64_t and bool.
template <class T>
concept element = requires { detail::element_traits<T>::id; };

/// The type in which arithmetic on T is done: float for the floats of 16 bits, std::int32_t for the integers of 8, and
/// else T.
template <class T>
using accumulator_t = typename detail::element_traits<T>::accumulator;

template <class T>
concept floating_element = element<T> && std::floating_point<accumulator_t<T>>;

namespace detail {

template <class T>
concept integer_element = element<T> && std::integral<T> && !std::same_as<T, bool>;

/// For a sum that takes one addend at a time, however many: a running float would drift.
template <class T>
using long_sum_t = std::conditional_t<floating_element<T>, double, accumulator_t<T>>;

template <class T>
constexpr auto checked_dtype() {
  static_assert(element<T>,
                "sharded_tensor: unsupported element type; use float, double, bfloat16, float16, std::int8_t, "
                "std::uint8_t, std::int32_t, std::int64_t or bool");
  return element_traits<std::conditional_t<element<T>, T, float>>::id;
}

template <class T>
inline constexpr dtype dtype_of = checked_dtype<T>();

struct element_facts {
  std::int64_t bytes;
  dtype accumulator;
  bool is_floating;
  const char* name;
  const char* safetensors_name;
};

constexpr element_facts facts_of(dtype type) {
  switch (type) {
#define GSHARD_ROW(x, id, T, A, name, safetensors, ...) \
  case dtype::id:                                       \
    return {sizeof(T), dtype_of<A>, floating_element<T>, name, safetensors};
    GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )
#undef GSHARD_ROW
  }
  return {};
}

constexpr std::int64_t bytes_of(dtype type) { return facts_of(type).bytes; }
constexpr dtype accumulator_of(dtype type) { return facts_of(type).accumulator; }
constexpr const char* name_of(dtype type) { return facts_of(type).name; }
constexpr bool is_floating(dtype type) { return facts_of(type).is_floating; }
/// Whether it is only stored, and computed with as another type.
constexpr bool is_narrow(dtype type) { return accumulator_of(type) != type; }

template <class T>
concept scalar = std::is_arithmetic_v<T> || floating_element<element_for<T>>;

template <class T>
GSHARD_FUNCTION constexpr accumulator_t<T> widened(T value) {
  return value;  // NOLINT(bugprone-signed-char-misuse): an int8_t is a number
}

template <class To, class From>
GSHARD_FUNCTION constexpr To convert(From value) {
  return static_cast<To>(widened(value));
}

/// A user's scalar as a tensor's element. Floating-point types round it; the others must hold it exactly.
template <class T, scalar Value>
T scalar_as(const char* operation, Value given) {
  const element_for<Value> value = given;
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

// NOLINTEND(bugprone-macro-parentheses,bugprone-branch-clone)
