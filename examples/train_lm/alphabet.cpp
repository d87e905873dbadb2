#include "train_lm/alphabet.hpp"

#include <utf8cpp/utf8.h>

#include <set>
#include <stdexcept>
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

}  // namespace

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
