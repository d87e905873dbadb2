#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gshard/nn/decoding.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void check_marks(const char* operation, const nn::decode_options& options) {
  if (options.start >= 0 && options.end >= 0) return;
  fail(error_kind::invalid_argument, operation, ": give .start and .end, the vocabulary's tokens for them");
}

GSHARD_DETAIL_INLINE std::vector<std::int32_t> last_tokens(std::span<const beam> beams, std::size_t slots,
                                                           std::int32_t start) {
  std::vector<std::int32_t> tokens(beams.size() * slots, start);
  for (std::size_t b = 0; b < beams.size(); ++b) {
    for (std::size_t slot = 0; const beam::path& p : beams[b].live())
      tokens[b * slots + slot++] = p.tokens.empty() ? start : p.tokens.back();
  }
  return tokens;
}

GSHARD_DETAIL_INLINE std::vector<bool> ancestor_mask(std::span<const beam> beams, std::size_t slots,
                                                     std::size_t position) {
  const std::size_t keys = (position + 1) * slots;
  std::vector<bool> hidden(beams.size() * slots * keys, true);
  for (std::size_t row = 0; row < beams.size() * slots; ++row) {
    hidden[row * keys + position * slots + row % slots] = false;
    const std::vector<beam::path>& live = beams[row / slots].live();
    for (std::size_t t = 0; t < position && row % slots < live.size(); ++t)
      hidden[row * keys + t * slots + live[row % slots].slots[t]] = false;
  }
  return hidden;
}

}  // namespace gshard::detail
