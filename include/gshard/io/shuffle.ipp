#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "gshard/io/shuffle.hpp"

namespace gshard::random {

GSHARD_DETAIL_INLINE std::int64_t shuffled(key seed, std::int64_t count, std::int64_t position) {
  if (count < 1 || position < 0) {
    detail::fail(error_kind::invalid_argument, "random::shuffled: there is no position ", position, " among ", count,
                 " examples");
  }
  constexpr std::uint64_t rounds = 8;
  const key pass = fold_in(seed, static_cast<std::uint64_t>(position / count));
  const auto half = (static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(count - 1))) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto index = static_cast<std::uint64_t>(position % count);
  do {
    std::uint64_t left = index >> half;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      left = std::exchange(right, (left + fold_in(pass, right * rounds + round).bits()) & mask);
    }
    index = left << half | right;
  } while (index >= static_cast<std::uint64_t>(count));
  return static_cast<std::int64_t>(index);
}

}  // namespace gshard::random
