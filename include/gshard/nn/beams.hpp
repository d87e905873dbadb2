#pragma once

// One sequence's beam search, on the host.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace gshard {
namespace nn {

struct decode_options {
  /// The token that the model is given first, and the one with which it ends a sequence. Both must be given.
  std::int32_t start = -1;
  std::int32_t end = -1;
  std::int64_t beams = 4;
  /// α. A score is the log-probability over ((5 + length) / 6)^α, with the end counted in the length.
  double length_penalty = 0.6;
};

struct hypothesis {
  /// Without the start and the end.
  std::vector<std::int32_t> tokens;
  double score = 0;
};

}  // namespace nn

namespace detail {

class beam {
 public:
  struct path {
    std::vector<std::int32_t> tokens;
    std::vector<std::size_t> slots;  // that it had at each earlier step
    double log_probability = 0;
  };

  beam(std::int64_t limit, const nn::decode_options& options) : limit_(limit), options_(options), live_(1) {
    settle(0);
  }

  /// None once the search is over.
  [[nodiscard]] const std::vector<path>& live() const { return live_; }
  [[nodiscard]] const std::vector<nn::hypothesis>& finished() const { return finished_; }

  /// Takes `each` best next tokens for every slot, and their log-probabilities. They are tried from the likeliest down,
  /// until the beam is full; those that are the end are finished instead.
  void advance(std::span<const std::int64_t> tokens, std::span<const double> log_probabilities, std::size_t each) {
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

 private:
  [[nodiscard]] double score_of(const path& p, std::int64_t length) const {
    return p.log_probability / std::pow(static_cast<double>(5 + length) / 6, options_.length_penalty);
  }

  void finish(const path& p, std::int64_t length) {
    const double score = score_of(p, length);
    finished_.insert(std::ranges::upper_bound(finished_, score, std::greater{}, &nn::hypothesis::score),
                     {p.tokens, score});
    if (std::ssize(finished_) > options_.beams) finished_.pop_back();
  }

  /// Stops at the limit, or once no path could beat a finished one even if it lost nothing more on the way there.
  void settle(std::int64_t length) {
    if (length >= limit_) {
      for (const path& p : std::exchange(live_, {})) finish(p, length);
    }
    if (!live_.empty() && std::ssize(finished_) == options_.beams &&
        score_of(live_.front(), limit_) <= finished_.back().score)
      live_.clear();
  }

  std::int64_t limit_;
  nn::decode_options options_;
  std::vector<path> live_;
  std::vector<nn::hypothesis> finished_;
};

}  // namespace detail
}  // namespace gshard
