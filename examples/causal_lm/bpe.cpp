#include "causal_lm/bpe.hpp"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>

namespace causal_lm {
namespace {

std::uint64_t pair_of(std::int32_t left, std::int32_t right) {
  return std::uint64_t{static_cast<std::uint32_t>(left)} << 32U | static_cast<std::uint32_t>(right);
}

/// A visible byte of Latin-1 is written as itself, and the others in turn as the characters from U+0100.
std::unordered_map<char32_t, char> byte_alphabet() {
  std::unordered_map<char32_t, char> bytes;
  for (char32_t byte = 0, spare = 0x100; byte < 0x100; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_visible ? byte : spare++] = static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

std::string bytes_of_token(const std::string& token) {
  static const std::unordered_map<char32_t, char> alphabet = byte_alphabet();
  std::string bytes;
  for (const char32_t character : utf8::utf8to32(token)) {
    const auto found = alphabet.find(character);
    if (found == alphabet.end()) return token;
    bytes += found->second;
  }
  return bytes;
}

bpe::bpe(const common::json_fields& model) : tries_whole_words_(model.flag("ignore_merges")) {
  model.require("type", {"BPE"});
  model.require("dropout", {0});
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) model.require(name, {""});
  for (const char* name : {"byte_fallback", "fuse_unk"}) model.require(name, {false});
  const common::json_fields ids = model.part("vocab");
  const auto id_of = [&](const std::string& token) {
    return static_cast<std::int32_t>(ids.count(token, nullptr, 0, INT32_MAX));
  };
  for (const auto& entry : ids.all().items()) {
    const std::string bytes = bytes_of_token(entry.key());
    if (bytes != entry.key() || !vocabulary_.contains(bytes)) vocabulary_[bytes] = id_of(entry.key());
  }
  const common::json unknown = model.at("unk_token");
  for (std::size_t byte = 0; byte < of_byte_.size(); ++byte) {
    const auto found = vocabulary_.find(std::string(1, static_cast<char>(byte)));
    of_byte_[byte] = found != vocabulary_.end() ? found->second : unknown.is_string() ? id_of(unknown) : -1;
  }
  for (std::size_t rank = 0; common::json & pair : model.list("merges")) {
    if (pair.is_string()) {
      const std::string both = pair;
      pair = common::json::array({both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1)});
    }
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      model.refuse("merges", "each must be two tokens");
    merges_[pair_of(id_of(pair[0]), id_of(pair[1]))] = {rank++,
                                                        id_of(pair[0].get<std::string>() + pair[1].get<std::string>())};
  }
}

// The word is a linked list, with a queue of its possible merges, so that a long one takes no quadratic time.
void bpe::encode(std::string_view word, std::vector<std::int32_t>& tokens) const {
  if (const auto found = tries_whole_words_ ? vocabulary_.find(std::string(word)) : vocabulary_.end();
      found != vocabulary_.end())
    return tokens.push_back(found->second);
  struct symbol {
    std::int32_t token;
    std::uint32_t before;
    std::uint32_t after;
  };
  std::vector<symbol> symbols;
  for (const char byte : word) {
    const auto place = static_cast<std::uint32_t>(symbols.size());
    if (const std::int32_t token = of_byte_[static_cast<unsigned char>(byte)]; token >= 0)
      symbols.push_back({token, place - 1, place + 1});
  }
  const auto merge_at = [&](std::uint32_t place) -> const merge* {
    if (place >= symbols.size() || symbols[place].after >= symbols.size()) return nullptr;
    const auto found = merges_.find(pair_of(symbols[place].token, symbols[symbols[place].after].token));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using candidate = std::pair<std::size_t, std::uint32_t>;  // its rank, and where it is
  std::priority_queue<candidate, std::vector<candidate>, std::greater<>> queue;
  const auto consider = [&](std::uint32_t place) {
    if (const merge* found = merge_at(place)) queue.emplace(found->rank, place);
  };
  for (std::uint32_t place = 0; place < symbols.size(); ++place) consider(place);
  while (!queue.empty()) {
    const auto [rank, place] = queue.top();
    queue.pop();
    const merge* found = merge_at(place);
    if (found == nullptr || found->rank != rank) continue;
    symbol& left = symbols[place];
    symbols[left.after].token = -1;
    left = {found->result, left.before, symbols[left.after].after};
    if (left.after < symbols.size()) symbols[left.after].before = place;
    consider(left.before);
    consider(place);
  }
  for (std::uint32_t place = 0; place < symbols.size(); place = symbols[place].after)
    tokens.push_back(symbols[place].token);
}

}  // namespace causal_lm
