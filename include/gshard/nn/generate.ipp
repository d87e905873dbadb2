#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gshard/nn/generate.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE generation::generation(const token_lists& prompts, const nn::generate_options& options)
    : options_(&options) {
  check_sampling(options.sampling);
  if (options.max_tokens < 0 || options.chunk < 1 || !(options.repetition_penalty > 0) ||
      std::isinf(options.repetition_penalty)) {
    fail(error_kind::invalid_argument,
         "nn::generate: max_tokens must be at least 0, chunk at least 1, and repetition_penalty positive and finite");
  }
  for (const std::vector<std::int32_t>& prompt : prompts) {
    const index_t length = std::ssize(prompt);
    if (prompt.empty() || std::ranges::min(prompt) < 0)
      fail(error_kind::invalid_argument, "nn::generate: prompt ", sequences_.size(),
           " is empty or has a negative token");
    if (length > options.max_length) {
      fail(error_kind::invalid_argument, "nn::generate: prompt ", sequences_.size(), " has ", length,
           " tokens, but max_length is ", options.max_length);
    }
    sequences_.push_back({prompt, length, length + std::min(options.max_tokens, options.max_length - length)});
  }
}

GSHARD_DETAIL_INLINE bool generation::is_open() const { return std::ranges::any_of(sequences_, &sequence::is_open); }

// Only the last column has logits. So if the prompts' lengths differ, each keeps its last token for a step of them all.
GSHARD_DETAIL_INLINE generation::input generation::next_input() {
  const index_t most = std::ranges::max_element(sequences_, {}, &sequence::unread)->unread();
  const bool are_level =
      std::ranges::all_of(sequences_, [&](const sequence& s) { return !s.is_open() || s.unread() == most; });
  const index_t kept = are_level ? 0 : 1;
  input in{std::min(options_->chunk, most - kept), {}, {}, {}, are_level && most <= options_->chunk};
  for (sequence& s : sequences_) {
    const index_t count = std::clamp<index_t>(s.unread() - kept, 0, in.width);
    for (index_t i = 0; i < in.width; ++i) {
      in.tokens.push_back(i < count ? s.tokens[static_cast<std::size_t>(s.read + i)] : -1);
      in.positions.push_back(s.read + i);
    }
    in.lengths.push_back(s.read);
    s.read += count;
  }
  return in;
}

GSHARD_DETAIL_INLINE std::vector<bool> generation::repeats(index_t vocabulary) const {
  std::vector<bool> has(sequences_.size() * static_cast<std::size_t>(vocabulary));
  for (index_t first = 0; const sequence& s : sequences_) {
    for (const std::int32_t token : s.tokens) {
      if (token < vocabulary) has[static_cast<std::size_t>(first + token)] = true;
    }
    first += vocabulary;
  }
  return has;
}

GSHARD_DETAIL_INLINE void generation::write(const std::vector<std::int64_t>& tokens) {
  for (std::size_t b = 0; b < sequences_.size(); ++b) {
    sequence& s = sequences_[b];
    const auto token = static_cast<std::int32_t>(tokens[b]);
    if (std::ranges::find(options_->ends, token) != options_->ends.end()) s.limit = 0;
    if (!s.is_open()) continue;
    s.tokens.push_back(token);
    if (options_->on_token) options_->on_token(b, token);
  }
}

GSHARD_DETAIL_INLINE generation::token_lists generation::answers() const {
  token_lists written;
  for (const sequence& s : sequences_) written.emplace_back(s.tokens.begin() + s.prompt, s.tokens.end());
  return written;
}

}  // namespace gshard::detail
