#include "causal_lm/text_codec.hpp"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <stdexcept>
#include <utility>

namespace causal_lm {
namespace {

/// They may be written as a JSON list too.
token_list read_ids(std::string_view text, const std::string& source) {
  constexpr std::string_view between = " \t\n,[]";
  token_list tokens;
  for (std::size_t at = text.find_first_not_of(between); at < text.size(); at = text.find_first_not_of(between, at)) {
    const std::string_view word = text.substr(at, text.find_first_of(between, at) - at);
    const auto [end, fault] = std::from_chars(word.data(), word.data() + word.size(), tokens.emplace_back());
    if (fault != std::errc{} || end != word.data() + word.size() || tokens.back() < 0)
      throw std::runtime_error(source + ": '" + std::string(word.substr(0, 40)) + "' is not a token id");
    at += word.size();
  }
  return tokens;
}

/// The length without a last character that is cut short.
std::size_t whole_characters(const std::string& bytes) {
  for (std::size_t back = 1; back <= std::min<std::size_t>(bytes.size(), 3); ++back) {
    const int length = std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - back]));
    if (length != 1) return bytes.size() - (std::cmp_greater(length, back) ? back : 0);
  }
  return bytes.size();
}

}  // namespace

text_codec::text_codec(const std::filesystem::path& folder, bool uses_ids, std::int64_t vocabulary)
    : vocabulary_(vocabulary) {
  if (uses_ids) return;
  if (!std::filesystem::exists(folder / "tokenizer.json"))
    throw std::runtime_error(folder.string() + ": it has no tokenizer.json; tokenize elsewhere, and give --tokens");
  tokenizer_.emplace(folder / "tokenizer.json");
}

token_list text_codec::encode(std::string_view text, const std::string& source) const {
  token_list tokens = tokenizer_ ? tokenizer_->encode(text) : read_ids(text, source);
  if (!tokens.empty() && std::ranges::max(tokens) >= vocabulary_) {
    throw std::runtime_error(source + ": it has the token " + std::to_string(std::ranges::max(tokens)) +
                             ", but the model's vocabulary has only " + std::to_string(vocabulary_));
  }
  return tokens;
}

std::string text_codec::stream::add(std::int32_t token) {
  if (!codec_->tokenizer_) return (std::exchange(has_started_, true) ? " " : "") + std::to_string(token);
  held_ += codec_->tokenizer_->bytes_of(token);
  const std::string ready = held_.substr(0, whole_characters(held_));
  held_.erase(0, ready.size());
  return utf8::replace_invalid(ready);
}

std::string text_codec::stream::finish() { return std::exchange(held_, "").empty() ? "" : "\uFFFD"; }

std::string text_codec::decode(const token_list& tokens) const {
  stream out(*this);
  std::string text;
  for (const std::int32_t token : tokens) text += out.add(token);
  return text + out.finish();
}

}  // namespace causal_lm
