#include "causal_lm/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <stdexcept>

namespace causal_lm {
namespace {

[[noreturn]] void fail_pattern(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  throw std::runtime_error(std::string("tokenizer.json: its pattern fails: ") +
                           reinterpret_cast<const char*>(message.data()));
}

/// PCRE2's \s takes in U+180E, which Unicode and the `tokenizers` package do not count as white space.
std::string with_unicode_spaces(const std::string& source) {
  std::string result;
  for (std::size_t i = 0; i < source.size(); i += source[i] == '\\' ? 2U : 1U) {
    const std::string unit = source.substr(i, source[i] == '\\' ? 2 : 1);
    result += unit == "\\s" ? R"(\p{White_Space})" : unit == "\\S" ? R"(\P{White_Space})" : unit;
  }
  return result;
}

}  // namespace

pattern::pattern(const std::string& source) {
  const std::string text = with_unicode_spaces(source);
  int fault = 0;
  PCRE2_SIZE where = 0;
  code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &fault, &where, nullptr),
           pcre2_code_free};
  if (!code_) fail_pattern(fault);
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

void pattern::split(std::string_view text, const std::function<void(std::string_view, bool)>& take) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  std::size_t at = 0;
  while (at < text.size()) {
    const int found = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                                  PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) break;
    if (found < 0) fail_pattern(found);
    const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());
    if (range[0] > at) take(text.substr(at, range[0] - at), false);
    take(text.substr(range[0], range[1] - range[0]), true);
    at = range[1];
  }
  if (at < text.size()) take(text.substr(at), false);
}

}  // namespace causal_lm
