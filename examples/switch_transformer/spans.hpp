#pragma once

#include <cstdint>
#include <span>

#include "common/pass.hpp"

namespace t5 {

/// T5's pre-training task. It hides 15% of a window's tokens, in spans of 3 on average. The input has a sentinel for
/// each span, and the target lists each sentinel and then its span. Both have an end mark.
struct span_corruption {
  /// The window has at least two tokens.
  explicit span_corruption(std::int64_t window_length);

  [[nodiscard]] std::int64_t inputs() const { return window - hidden + spans + 1; }
  [[nodiscard]] std::int64_t targets() const { return hidden + spans + 1; }

  /// Writes the input and then the target. There must be a sentinel for each span.
  void corrupt(std::span<const std::int32_t> tokens, gshard::random::key key, std::span<const std::int32_t> sentinels,
               std::int32_t end, std::span<std::int32_t> row) const;

  std::int64_t window;
  std::int64_t hidden;
  std::int64_t spans;
};

}  // namespace t5
