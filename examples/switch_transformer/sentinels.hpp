#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/vocabulary.hpp"

namespace t5 {

/// A token that is found in a text before SentencePiece cuts the rest.
struct added_token {
  std::string text;
  std::int32_t id = 0;
  /// Whether it is looked for after SentencePiece's normalization, rather than before.
  bool normalized = false;
  /// Whether it takes the spaces on that side with it.
  bool lstrip = false;
  bool rstrip = false;
};

/// The form in which a checkpoint holds them.
std::string table_of(const std::vector<added_token>& tokens);

std::string sentinel_text(std::int64_t number);
bool is_sentinel(std::string_view text);

/// A vocabulary with T5's sentinels, <extra_id_0> and on, and any other added tokens.
class with_sentinels {
 public:
  static constexpr std::int32_t count = 100;

  /// With an empty table, `count` sentinels follow the pieces, in reverse.
  with_sentinels(const std::string& model, const std::string& table);

  [[nodiscard]] std::int32_t size() const;
  /// In the order of their numbers.
  [[nodiscard]] common::token_list sentinels() const;
  /// Whether any added token is neither a sentinel nor a mark.
  [[nodiscard]] bool adds_words() const;

  /// With the end.
  [[nodiscard]] common::token_list encode(const std::string& line) const;
  /// For training. Lines run on, and sentinels and marks are plain text, since the task places its own.
  [[nodiscard]] common::token_list encode_text(const std::string& text) const;
  /// Without marks, and without the spare rows that a model may have past the added tokens.
  [[nodiscard]] std::string decode(const common::token_list& tokens) const;

 private:
  /// Tokens by the text to look for, longest first under each first byte.
  using finder = std::map<char, std::vector<added_token>>;

  [[nodiscard]] bool is_word(const added_token& token) const;
  [[nodiscard]] std::string normalize(const std::string& text) const;
  template <class Rest>
  void split(const std::string& text, const finder& tokens, bool only_words, common::token_list& out, Rest rest) const;
  void append(const std::string& line, bool only_words, common::token_list& out) const;
  [[nodiscard]] std::string decode_between_sentinels(const common::token_list& tokens) const;

  common::vocabulary pieces_;
  std::shared_ptr<sentencepiece::SentencePieceProcessor> texts_;
  std::size_t most_stripped_;  // spaces on one side of a token
  std::map<std::int32_t, added_token> added_;
  finder raw_;
  finder normalized_;
};

}  // namespace t5
