#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "causal_lm/architecture.hpp"
#include "causal_lm/bpe.hpp"
#include "causal_lm/pattern.hpp"

namespace causal_lm {

/// A byte-level BPE tokenizer.json. It refuses any other kind, and any step that it does not implement, by name.
class tokenizer {
 public:
  explicit tokenizer(const std::filesystem::path& file) : tokenizer(checked_kind(common::json_fields(file))) {}

  /// Of valid UTF-8, with whatever marks the file puts round a text.
  [[nodiscard]] token_list encode(std::string_view text) const;

  /// They may end inside a character. A special or unknown token has none.
  [[nodiscard]] std::string bytes_of(std::int32_t token) const;

 private:
  /// Tokens that are found in the text before it is cut into words.
  class added_tokens {
   public:
    void add(const std::string& content, std::int32_t token);
    /// Appends those that the text has, leftmost and longest first, and passes on what lies between.
    void split(std::string_view text, token_list& tokens, const std::function<void(std::string_view)>& between) const;

   private:
    std::map<std::string, std::int32_t, std::less<>> by_content_;
    std::map<char, std::set<std::size_t, std::greater<>>> lengths_;  // by their first byte
  };

  struct cut {
    std::optional<pattern> by;
    bool keeps_only_matches = false;
    bool adds_space = false;
  };

  explicit tokenizer(const common::json_fields& file);

  static common::json_fields checked_kind(common::json_fields file);
  void read_cuts(const common::json_fields& step);
  void read_marks(const common::json_fields& step);
  void read_added_token(const common::json_fields& token);
  [[nodiscard]] std::string normalized(std::string_view text) const;
  void encode_from_cut(std::size_t number, std::string_view text, token_list& tokens) const;

  bpe model_;
  bool composes_ = false;  // to NFC
  added_tokens in_raw_text_;
  added_tokens in_normalized_text_;
  std::vector<cut> cuts_;
  token_list before_;
  token_list after_;
  std::unordered_map<std::int32_t, std::string> bytes_;
};

}  // namespace causal_lm
