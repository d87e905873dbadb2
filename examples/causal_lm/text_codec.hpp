#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "causal_lm/tokenizer.hpp"

namespace causal_lm {

/// Between tokens and what a user reads and writes: text, or with --tokens their ids.
class text_codec {
 public:
  text_codec(const std::filesystem::path& folder, bool uses_ids, std::int64_t vocabulary);

  /// Errors name the `source`.
  [[nodiscard]] token_list encode(std::string_view text, const std::string& source) const;

  /// What can be shown of an answer, as its tokens come.
  class stream {
   public:
    explicit stream(const text_codec& codec) : codec_(&codec) {}

    /// It holds back the start of a character until the rest has come.
    std::string add(std::int32_t token);
    std::string finish();

   private:
    const text_codec* codec_;
    std::string held_;
    bool has_started_ = false;
  };

  [[nodiscard]] std::string decode(const token_list& tokens) const;

 private:
  std::optional<tokenizer> tokenizer_;
  std::int64_t vocabulary_;
};

}  // namespace causal_lm
