#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/nn/beams.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE beam::beam(std::int64_t limit, const nn::decode_options& options)
    : limit_(limit), options_(options), live_(1) {
  settle(0);
}

GSHARD_DETAIL_INLINE void beam::advance(std::span<const std::int64_t> tokens, std::span<const double> log_probabilities,
                                        std::size_t each) {
  if (live_.empty()) return;
  std::vector<std::pair<double, std::size_t>> order;
  for (std::size_t i = 0; i < live_.size() * each; ++i) {
    const double total = live_[i / each].log_probability + log_probabilities[i];
    if (total > -HUGE_VAL) order.emplace_back(-total, i);
  }
  std::ranges::sort(order);
  const std::vector<path> parents = std::exchange(live_, {});
  const std::int64_t length = std::ssize(parents.front().tokens) + 1;
  for (const auto& [cost, i] : order) {
    if (std::ssize(live_) == options_.beams) break;
    path next = parents[i / each];
    next.log_probability = -cost;
    if (tokens[i] == options_.end) {
      finish(next, length);
      continue;
    }
    next.tokens.push_back(static_cast<std::int32_t>(tokens[i]));
    next.slots.push_back(i / each);
    live_.push_back(std::move(next));
  }
  settle(length);
}

GSHARD_DETAIL_INLINE double beam::score_of(const path& p, std::int64_t length) const {
  return p.log_probability / std::pow(static_cast<double>(5 + length) / 6, options_.length_penalty);
}

GSHARD_DETAIL_INLINE void beam::finish(const path& p, std::int64_t length) {
  const double score = score_of(p, length);
  finished_.insert(std::ranges::upper_bound(finished_, score, std::greater{}, &nn::hypothesis::score),
                   {p.tokens, score});
  if (std::ssize(finished_) > options_.beams) finished_.pop_back();
}

GSHARD_DETAIL_INLINE void beam::settle(std::int64_t length) {
  if (length >= limit_) {
    for (const path& p : std::exchange(live_, {})) finish(p, length);
  }
  if (!live_.empty() && std::ssize(finished_) == options_.beams &&
      score_of(live_.front(), limit_) <= finished_.back().score)
    live_.clear();
}

}  // namespace gshard::detail
