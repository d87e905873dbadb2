#include "switch_transformer/spans.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace t5 {
namespace {

/// Positive lengths with this total, of which every such list is as likely.
std::vector<std::int64_t> random_lengths(std::int64_t total, std::int64_t count, gshard::random::key key) {
  std::vector<std::int64_t> ends{total};
  for (std::int64_t i = 0; i < count - 1; ++i) ends.push_back(1 + gshard::random::shuffled(key, total - 1, i));
  std::ranges::sort(ends);
  std::adjacent_difference(ends.begin(), ends.end(), ends.begin());
  return ends;
}

std::int64_t at_least_one(double count) { return std::max<std::int64_t>(std::llround(count), 1); }

}  // namespace

span_corruption::span_corruption(std::int64_t window_length)
    : window(window_length),
      hidden(at_least_one(0.15 * static_cast<double>(window))),
      spans(at_least_one(static_cast<double>(hidden) / 3)) {}

void span_corruption::corrupt(std::span<const std::int32_t> tokens, gshard::random::key key,
                              std::span<const std::int32_t> sentinels, std::int32_t end,
                              std::span<std::int32_t> row) const {
  const auto [for_shown, for_hidden] = gshard::random::split<2>(key);
  const std::vector<std::int64_t> shown_lengths = random_lengths(window - hidden, spans, for_shown);
  const std::vector<std::int64_t> hidden_lengths = random_lengths(hidden, spans, for_hidden);
  auto from = tokens.begin();
  auto input = row.begin();
  auto target = row.begin() + inputs();
  for (std::size_t i = 0; i < shown_lengths.size(); ++i) {
    input = std::copy_n(from, shown_lengths[i], input);
    *input++ = *target++ = sentinels[i];
    target = std::copy_n(from + shown_lengths[i], hidden_lengths[i], target);
    from += shown_lengths[i] + hidden_lengths[i];
  }
  *input = *target = end;
}

}  // namespace t5
