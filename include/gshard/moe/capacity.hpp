#pragma once

// How many slots an expert has for each group.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>

#include "gshard/base/shape.hpp"

namespace gshard {
namespace moe {

/// As a `capacity_factor`: every token gets its slots.
inline constexpr double dropless = std::numeric_limits<double>::infinity();

}  // namespace moe

namespace detail {

/// A `capacity`: a whole number, or none.
struct slot_count : std::optional<std::int64_t> {
  constexpr slot_count(std::nullopt_t /*none*/) {}
  constexpr slot_count(std::optional<std::int64_t> slots) : optional(slots) {}

  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr slot_count(Number slots) : optional(static_cast<std::int64_t>(slots)) {
    static_assert(std::integral<Number>,
                  "moe router: a capacity is a whole number of slots; give a fraction, or moe::dropless, as "
                  "capacity_factor");
  }
};

/// ceil(factor · k · S / E) within 1..S, unless the capacity is given.
inline index_t expert_capacity(const char* operation, std::optional<index_t> capacity, double factor, index_t k,
                               index_t tokens, index_t experts) {
  if (capacity && *capacity < 1) {
    fail(error_kind::invalid_argument, operation, ": the capacity is ", *capacity, ", but must be at least 1");
  }
  if (capacity) return *capacity;
  if (!(factor > 0)) {
    fail(error_kind::invalid_argument, operation, ": the capacity factor is ", factor, ", but must be positive");
  }
  const index_t most = std::max<index_t>(tokens, 1);
  if (factor == moe::dropless) return most;
  const double exact = std::min(factor * static_cast<double>(k), static_cast<double>(experts)) *
                       static_cast<double>(tokens) / static_cast<double>(experts);
  constexpr double float_rounding = 1e-7;  // in a factor such as 1.1F, which must not add a slot
  const bool is_whole = std::abs(exact - std::round(exact)) <= exact * float_rounding;
  return std::clamp<index_t>(static_cast<index_t>(is_whole ? std::round(exact) : std::ceil(exact)), 1, most);
}

}  // namespace detail
}  // namespace gshard
