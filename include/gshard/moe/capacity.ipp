#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "gshard/base/config.hpp"
#include "gshard/moe/capacity.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE index_t expert_capacity(const char* operation, std::optional<index_t> capacity, double factor,
                                             index_t k, index_t tokens, index_t experts) {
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

}  // namespace gshard::detail
