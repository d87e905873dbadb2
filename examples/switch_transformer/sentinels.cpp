#include "switch_transformer/sentinels.hpp"

#include <regex>
#include <utility>

namespace t5 {

common::token_list with_sentinels::encode(const std::string& line) const {
  static const std::regex sentinel(" ?<extra_id_([1-9]?[0-9])> ?");
  common::token_list tokens;
  std::string rest = line;
  for (std::smatch found; std::regex_search(rest, found, sentinel); rest = found.suffix()) {
    const common::token_list before = pieces_.encode(found.prefix());
    tokens.insert(tokens.end(), before.begin(), before.end() - 1);
    tokens.push_back(first_sentinel() - std::stoi(found[1]));
  }
  const common::token_list last = pieces_.encode(rest);
  tokens.insert(tokens.end(), last.begin(), last.end());
  return tokens;
}

std::string with_sentinels::decode(const common::token_list& tokens) const {
  std::string text;
  const auto add = [&](const std::string& part) { text += (text.empty() || part.empty() ? "" : " ") + part; };
  common::token_list run;
  for (const std::int32_t token : tokens) {
    if (token < pieces_.size()) {
      if (!pieces_.is_mark(token)) run.push_back(token);
    } else if (token < size()) {
      add(pieces_.decode(std::exchange(run, {})));
      add("<extra_id_" + std::to_string(first_sentinel() - token) + '>');
    }
  }
  add(pieces_.decode(run));
  return text;
}

}  // namespace t5
