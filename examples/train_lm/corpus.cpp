#include "train_lm/corpus.hpp"

#define XXH_INLINE_ALL
#include <utf8cpp/utf8.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <set>
#include <stdexcept>
#include <system_error>
#include <unordered_map>

namespace lm {
namespace {

template <class Visit>
void each_character(std::string_view text, const Visit& visit) {
  for (const auto* at = text.begin(); at != text.end();) {
    const auto* start = at;
    utf8::next(at, text.end());
    visit(std::string_view(start, at));
  }
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

}  // namespace

std::string read_text(const std::filesystem::path& path) {
  constexpr std::uintmax_t most_bytes = std::uintmax_t{1} << 30U;
  const auto refuse = [&](const std::string& cause) { throw std::runtime_error(path.string() + ": " + cause); };
  std::error_code fault;
  if (std::filesystem::is_fifo(path, fault))
    refuse("it is a pipe, which a resumed run could not read again; name a file");
  const std::uintmax_t size = std::filesystem::file_size(path, fault);
  if (fault) refuse("cannot read it as a file: " + fault.message());
  if (size > most_bytes) refuse("it is larger than the limit of 1 GiB");
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)))
    refuse("cannot read it: " + std::generic_category().message(errno));

  const std::string text =
      with_plain_line_ends(std::string_view(bytes).substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  const auto bad = std::find(text.begin(), utf8::find_invalid(text.begin(), text.end()), '\0');
  if (bad != text.end())
    refuse("line " + std::to_string(1 + std::count(text.begin(), bad, '\n')) +
           " is not UTF-8 text; save the file as UTF-8");
  return text;
}

std::uint64_t hash_of(std::string_view text) { return XXH64(text.data(), text.size(), 0); }

alphabet::alphabet(std::string_view text) {
  std::set<std::string_view> seen;
  each_character(text, [&](std::string_view character) { seen.insert(character); });
  characters_.assign(seen.begin(), seen.end());
}

std::string alphabet::characters() const {
  std::string all;
  for (const std::string& character : characters_) all += character;
  return all;
}

std::vector<std::int32_t> alphabet::encode(std::string_view text, const std::string& source) const {
  if (!utf8::is_valid(text.begin(), text.end())) throw std::runtime_error(source + ": it is not UTF-8");
  std::unordered_map<std::string_view, std::int32_t> known;
  for (const std::string& character : characters_) known.emplace(character, known.size());
  std::vector<std::int32_t> ids;
  each_character(text, [&](std::string_view character) {
    const auto found = known.find(character);
    if (found == known.end())
      throw std::runtime_error(source + ": the model's alphabet has no '" + std::string(character) + '\'');
    ids.push_back(found->second);
  });
  return ids;
}

}  // namespace lm
