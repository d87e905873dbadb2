#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/pass.hpp"

namespace t5 {

inline constexpr std::int64_t most_tokens = 100000;
inline constexpr std::int64_t most_beams = 64;

/// The file that holds a Hugging Face folder's generation settings.
struct generation_file {
  std::string name;
  std::string bytes;

  GSHARD_FIELDS(name, bytes)
};

/// What the command line gave, which wins over that file.
struct search_flags {
  std::optional<std::int64_t> max_tokens;
  std::optional<std::int64_t> beams;
};

/// Transformers' early_stopping: true, false and "never".
enum class stopping : std::uint8_t { when_full, when_unlikely, when_impossible };

struct search_settings {
  std::int32_t start = 0;
  std::int32_t end = 0;
  std::int64_t max_tokens = 64;
  std::int64_t beams = 1;
  // Of Transformers' beam search.
  double length_penalty = 1;
  stopping stops = stopping::when_unlikely;
};

}  // namespace t5
