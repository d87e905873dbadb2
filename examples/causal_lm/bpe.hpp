#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/json_fields.hpp"

namespace causal_lm {

/// The bytes that a token of a byte-level vocabulary stands for. One with other characters stands for itself.
std::string bytes_of_token(const std::string& token);

/// Byte-pair encoding, from the `model` of tokenizer.json.
class bpe {
 public:
  explicit bpe(const common::json_fields& model);

  /// Appends a word's tokens.
  void encode(std::string_view word, std::vector<std::int32_t>& tokens) const;

  /// By their bytes.
  [[nodiscard]] const std::unordered_map<std::string, std::int32_t>& vocabulary() const { return vocabulary_; }

 private:
  struct merge {
    std::size_t rank;
    std::int32_t result;
  };

  std::unordered_map<std::string, std::int32_t> vocabulary_;
  std::unordered_map<std::uint64_t, merge> merges_;  // by both tokens
  std::array<std::int32_t, 256> of_byte_{};          // -1 for one that is dropped
  bool tries_whole_words_;
};

}  // namespace causal_lm
