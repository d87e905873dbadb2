#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lm {

/// Gives each character an id, in the order of their code points.
class alphabet {
 public:
  explicit alphabet(std::string_view text);

  [[nodiscard]] std::int64_t size() const { return std::ssize(characters_); }
  /// Each character once, from which the same alphabet can be made.
  [[nodiscard]] std::string characters() const;
  [[nodiscard]] const std::string& operator[](std::int64_t id) const {
    return characters_.at(static_cast<std::size_t>(id));
  }

  /// Throws if the text, which `source` names, has a character that the alphabet does not.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text, const std::string& source) const;

 private:
  std::vector<std::string> characters_;
};

}  // namespace lm
