#pragma once

#include <cstdint>
#include <string>

#include "common/vocabulary.hpp"

namespace t5 {

/// A vocabulary with T5's sentinels after its pieces. In a text they are <extra_id_0> to <extra_id_99>.
class with_sentinels {
 public:
  static constexpr std::int32_t count = 100;

  explicit with_sentinels(const std::string& model) : pieces_(model) {}

  [[nodiscard]] std::int32_t size() const { return static_cast<std::int32_t>(pieces_.size()) + count; }
  /// They count down from it.
  [[nodiscard]] std::int32_t first_sentinel() const { return size() - 1; }

  /// With the end.
  [[nodiscard]] common::token_list encode(const std::string& line) const;
  /// Without marks, and without the spare rows that a model may have past the sentinels.
  [[nodiscard]] std::string decode(const common::token_list& tokens) const;

 private:
  common::vocabulary pieces_;
};

}  // namespace t5
