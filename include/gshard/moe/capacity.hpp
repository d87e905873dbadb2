#pragma once

// How many slots an expert has for each group.

#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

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
index_t expert_capacity(const char* operation, std::optional<index_t> capacity, double factor, index_t k,
                        index_t tokens, index_t experts);

}  // namespace detail

}  // namespace gshard
