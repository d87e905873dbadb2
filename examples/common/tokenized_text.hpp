#pragma once

#include <cstdint>
#include <string>

#include "common/pass.hpp"
#include "common/vocabulary.hpp"

namespace common {

/// The part of a recipe that says what a program trains on.
struct text_recipe {
  std::string path;  // empty for the story that ships with gshard
  std::string pieces;
  std::uint64_t hash = 0;

  gs::zero_if_absent<std::int64_t> asked_vocabulary{};
  GSHARD_FIELDS(path, pieces, hash, asked_vocabulary)
};

struct tokenizing {
  std::int64_t vocabulary_size;
  std::int64_t window;
  /// Whether the vocabulary's end mark stands for each line end. If not, lines run on.
  bool marks_lines;
};

struct tokenized_text {
  token_list tokens;
  bool has_changed = false;  // since the recipe's hash was taken
};

/// Learns the recipe's pieces from the first nine tenths, if it has none. The last tenth must hold a window.
tokenized_text read_tokens(text_recipe& r, const tokenizing& how);

/// With the end mark between lines.
token_list encode_lines(const vocabulary& pieces, const std::string& text, bool marks_lines = true);
std::string decode_lines(const vocabulary& pieces, const token_list& tokens);

}  // namespace common
