#include "switch_transformer/sentinels.hpp"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

namespace t5 {
namespace {

std::vector<added_token> tokens_in(const std::string& table, std::int32_t pieces) {
  std::vector<added_token> tokens;
  if (table.empty()) {
    for (std::int32_t i = 0; i < with_sentinels::count; ++i)
      tokens.push_back({sentinel_text(i), pieces + with_sentinels::count - 1 - i, false, true, true});
    return tokens;
  }
  for (const auto& row : nlohmann::json::parse(table))
    tokens.push_back({row.at(0), row.at(1), row.at(2), row.at(3), row.at(4)});
  return tokens;
}

/// SentencePiece writes a space as ▁.
std::string with_spaces(std::string text) {
  constexpr std::string_view space = "▁";
  for (std::size_t at = text.find(space); at != std::string::npos; at = text.find(space, at))
    text.replace(at, space.size(), " ");
  return text;
}

}  // namespace

std::string table_of(const std::vector<added_token>& tokens) {
  auto rows = nlohmann::json::array();
  for (const added_token& t : tokens) rows.push_back({t.text, t.id, t.normalized, t.lstrip, t.rstrip});
  return rows.dump();
}

std::string sentinel_text(std::int64_t number) { return "<extra_id_" + std::to_string(number) + '>'; }

bool is_sentinel(std::string_view text) { return text.starts_with("<extra_id_") && text.ends_with('>'); }

with_sentinels::with_sentinels(const std::string& model, const std::string& table)
    : pieces_(model),
      texts_(std::make_shared<sentencepiece::SentencePieceProcessor>()),
      most_stripped_(table.empty() ? 1 : std::string::npos) {
  texts_->LoadFromSerializedProto(model).IgnoreError();  // pieces_ has loaded the same bytes
  for (added_token& token : tokens_in(table, static_cast<std::int32_t>(pieces_.size()))) {
    added_[token.id] = token;
    if (token.normalized) token.text = normalize(token.text);
    if (!token.text.empty()) (token.normalized ? normalized_ : raw_)[token.text.front()].push_back(token);
  }
  for (finder* tokens : {&raw_, &normalized_}) {
    for (auto& entry : *tokens)
      std::ranges::sort(entry.second, std::greater{}, [](const added_token& t) { return t.text.size(); });
  }
}

std::int32_t with_sentinels::size() const {
  return std::max(static_cast<std::int32_t>(pieces_.size()), added_.empty() ? 0 : added_.rbegin()->first + 1);
}

common::token_list with_sentinels::sentinels() const {
  std::map<std::string, std::int32_t> ids;
  for (const auto& [id, token] : added_) ids[token.text] = id;
  common::token_list found;
  while (ids.contains(sentinel_text(std::ssize(found)))) found.push_back(ids.at(sentinel_text(std::ssize(found))));
  return found;
}

bool with_sentinels::is_word(const added_token& token) const {
  return !is_sentinel(token.text) && (token.id >= pieces_.size() || !pieces_.is_mark(token.id));
}

bool with_sentinels::adds_words() const {
  return std::ranges::any_of(added_, [&](const auto& entry) { return is_word(entry.second); });
}

/// SentencePiece shows its normalization only through its pieces. It would also merge and trim spaces, which a token
/// may hold, so each word goes by itself, between bars.
std::string with_sentinels::normalize(const std::string& text) const {
  std::string result;
  for (std::size_t at = 0; at <= text.size();) {
    const std::size_t stop = std::min(text.find_first_of(" \t", at), text.size());
    std::string word;
    for (const auto& piece : texts_->EncodeAsPieces('|' + text.substr(at, stop - at) + '|')) word += piece;
    const std::size_t first = word.find('|') + 1;
    result += with_spaces(word.substr(first, word.rfind('|') - first)) + (stop < text.size() ? " " : "");
    at = stop + 1;
  }
  return result;
}

/// Takes the leftmost and then longest token, and gives what lies between tokens to `rest`.
template <class Rest>
void with_sentinels::split(const std::string& text, const finder& tokens, bool only_words, common::token_list& out,
                           Rest rest) const {
  std::size_t from = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, from)) {
    const auto candidates = tokens.find(text[at]);
    if (candidates == tokens.end()) continue;
    const auto found = std::ranges::find_if(candidates->second, [&](const added_token& t) {
      return std::string_view(text).substr(at).starts_with(t.text) && (!only_words || is_word(t));
    });
    if (found == candidates->second.end()) continue;
    std::size_t stop = at;
    while (found->lstrip && stop > from && at - stop < most_stripped_ && text[stop - 1] == ' ') --stop;
    rest(text.substr(from, stop - from));
    out.push_back(found->id);
    const std::size_t after = at + found->text.size();
    from = after;
    while (found->rstrip && from - after < most_stripped_ && text[from] == ' ') ++from;
  }
  rest(text.substr(from));
}

void with_sentinels::append(const std::string& line, bool only_words, common::token_list& out) const {
  const auto cut = [&](const std::string& part) {
    const common::token_list tokens = pieces_.encode(part);
    out.insert(out.end(), tokens.begin(), tokens.end() - 1);
  };
  split(line, raw_, only_words, out, [&](const std::string& part) {
    normalized_.empty() ? cut(part) : split(normalize(part), normalized_, only_words, out, cut);
  });
}

common::token_list with_sentinels::encode(const std::string& line) const {
  common::token_list tokens;
  append(line, false, tokens);
  tokens.push_back(texts_->eos_id());
  return tokens;
}

common::token_list with_sentinels::encode_text(const std::string& text) const {
  common::token_list tokens;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t stop = std::min(text.find('\n', at), text.size());
    append(text.substr(at, stop - at), true, tokens);
    at = stop + 1;
  }
  return tokens;
}

/// As in Transformers, an added token brings no space of its own.
std::string with_sentinels::decode_between_sentinels(const common::token_list& tokens) const {
  const auto first_added = std::ranges::find_if(tokens, [&](std::int32_t id) { return id >= pieces_.size(); });
  std::string text = pieces_.decode({tokens.begin(), first_added});
  for (auto at = first_added; at != tokens.end(); ++at)
    text += with_spaces(*at < pieces_.size() ? texts_->IdToPiece(*at) : added_.at(*at).text);
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return text;
}

std::string with_sentinels::decode(const common::token_list& tokens) const {
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() || part.empty() ? "" : " ") + part; };
  common::token_list run;
  for (const std::int32_t token : tokens) {
    const auto added = added_.find(token);
    if (added != added_.end() && is_sentinel(added->second.text)) {
      add(decode_between_sentinels(std::exchange(run, {})));
      add(added->second.text);
    } else if (token < pieces_.size() ? !pieces_.is_mark(token) : added != added_.end()) {
      run.push_back(token);
    }
  }
  add(decode_between_sentinels(run));
  return text;
}

}  // namespace t5
