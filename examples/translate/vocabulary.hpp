#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace translate {

using token_list = std::vector<std::int32_t>;

/// A SentencePiece model. Characters that it has no piece for go as bytes, so any script can be read and written.
class vocabulary {
 public:
  static constexpr std::int32_t start = 1;
  static constexpr std::int32_t end = 2;

  /// Learns about `size` pieces by byte-pair encoding, and gives the model's bytes. A short text gives fewer, and one
  /// with more characters than that gives more.
  static std::string learn(const std::vector<const std::string*>& sentences, std::int64_t size, bool normalizes);

  explicit vocabulary(const std::string& model);

  [[nodiscard]] std::int64_t size() const;
  /// With the end, and without the start.
  [[nodiscard]] token_list encode(const std::string& sentence) const;
  /// On one line.
  [[nodiscard]] std::string decode(const token_list& tokens) const;

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> pieces_;
};

}  // namespace translate
