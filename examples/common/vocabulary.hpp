#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace common {

using token_list = std::vector<std::int32_t>;

/// What is done to a text before it is cut: nothing, merging its spaces, or that and Unicode's NFKC.
enum class cleaning : std::uint8_t { none, spaces, unicode };

/// A SentencePiece model. Characters that it has no piece for go as bytes, so any script can be read and written.
class vocabulary {
 public:
  // In the models that `learn` makes.
  static constexpr std::int32_t start = 1;
  static constexpr std::int32_t end = 2;

  /// Learns about `size` pieces by byte-pair encoding, and gives the model's bytes. A short text gives fewer, and one
  /// with more characters than that gives more.
  static std::string learn(const std::vector<const std::string*>& sentences, std::int64_t size, cleaning cleans);

  explicit vocabulary(const std::string& model);

  [[nodiscard]] std::int64_t size() const;
  /// Whether it is a start, an end, padding or the unknown piece.
  [[nodiscard]] bool is_mark(std::int32_t token) const;
  /// With the end, and without the start.
  [[nodiscard]] token_list encode(const std::string& sentence) const;
  /// On one line, with spaces for control characters other than tabs.
  [[nodiscard]] std::string decode(const token_list& tokens) const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> pieces_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> inside_word_;  // the same, but it starts with no space
};

}  // namespace common
