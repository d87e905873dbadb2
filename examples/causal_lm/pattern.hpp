#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace causal_lm {

/// A regular expression of tokenizer.json, over UTF-8.
class pattern {
 public:
  explicit pattern(const std::string& source);

  /// Cuts the text into its matches and what lies between them.
  void split(std::string_view text, const std::function<void(std::string_view piece, bool is_match)>& take) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace causal_lm
