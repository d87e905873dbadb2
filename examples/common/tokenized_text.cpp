#include "common/tokenized_text.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>
#include <utility>
#include <vector>

#include "common/text_file.hpp"

namespace common {
namespace {

/// SentencePiece skips long lines, so they are cut, between characters.
std::string learn_pieces(const std::string& text, std::int64_t size) {
  constexpr std::size_t longest = 1024;
  std::vector<std::string> sentences;
  for (std::size_t at = 0; at < text.size() * 9 / 10;) {
    const std::size_t line = std::string_view(text).substr(at, longest).find('\n');
    std::size_t stop = std::min(at + std::min(line, longest), text.size());
    while ((static_cast<unsigned char>(text[stop]) & 0xC0U) == 0x80U) --stop;
    if (stop > at) sentences.push_back(text.substr(at, stop - at));
    at = text[stop] == '\n' ? stop + 1 : stop;
  }
  std::vector<const std::string*> all(sentences.size());
  std::ranges::transform(sentences, all.begin(), [](const std::string& sentence) { return &sentence; });
  return vocabulary::learn(all, size, cleaning::none);
}

}  // namespace

tokenized_text read_tokens(text_recipe& r, const tokenizing& how) {
  if (!r.path.empty()) r.path = std::filesystem::absolute(r.path).string();
  const std::string source = text_or_story(r.path);
  const std::string text = read_text(source);
  if (text.find_first_not_of(" \t\n") >= text.size() * 9 / 10)
    throw std::runtime_error(source + ": it has no text to train on");
  if (r.pieces.empty()) r.pieces = learn_pieces(text, how.vocabulary_size);
  const std::uint64_t before = std::exchange(r.hash, hash_of(text));
  tokenized_text read{encode_lines(vocabulary(r.pieces), text, how.marks_lines), before != 0 && before != r.hash};
  if (std::ssize(read.tokens) < 10 * how.window) {
    throw std::runtime_error(source + ": it has " + std::to_string(read.tokens.size()) +
                             " tokens, but this --context needs at least " + std::to_string(10 * how.window));
  }
  return read;
}

token_list encode_lines(const vocabulary& pieces, const std::string& text, bool marks_lines) {
  token_list tokens;
  for (std::size_t at = 0; at <= text.size();) {
    const std::size_t stop = std::min(text.find('\n', at), text.size());
    const token_list line = pieces.encode(text.substr(at, stop - at));
    tokens.insert(tokens.end(), line.begin(), line.end() - (marks_lines && stop < text.size() ? 0 : 1));
    at = stop + 1;
  }
  return tokens;
}

std::string decode_lines(const vocabulary& pieces, const token_list& tokens) {
  std::string text;
  for (auto at = tokens.begin();; ++at) {
    const auto stop = std::find(at, tokens.end(), vocabulary::end);
    text += pieces.decode({std::exchange(at, stop), stop});
    if (stop == tokens.end()) return text;
    text += '\n';
  }
}

}  // namespace common
