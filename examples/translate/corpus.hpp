#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace translate {

/// One language's sentences, and their translations.
struct corpus {
  std::string name;
  std::vector<std::string> sources;
  std::vector<std::string> targets;
  std::int64_t half_blank = 0;  // pairs that were left out
};

/// Two line-aligned files, or one with a tab between each source and its target. A pair with a blank side is left out.
/// Errors name the file and the line.
corpus read_corpus(const std::vector<std::string>& files);

/// Moves one pair in fifty, and at most a thousand, into a corpus of their own.
corpus hold_out(corpus& training);

bool is_blank(const std::string& line);

std::uint64_t hash_of(const std::vector<corpus>& corpora);

}  // namespace translate
