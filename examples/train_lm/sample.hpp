#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "train_lm/model.hpp"

namespace lm {

/// Draws the token after `text`.
template <class T, class W>
std::int32_t next_token(const transformer<W>& w, std::span<const std::int32_t> text, const pass& how,
                        double temperature, gs::random::key key) {
  const Mesh mesh = w.norm.mesh();
  const std::int64_t length = std::min(std::ssize(text), w.positions.shape()[0]);
  const auto ids =
      gs::from_global<gs::spec_of<token_ids>>(mesh, {1, length}, text.last(static_cast<std::size_t>(length)));
  const auto logits = logits_of(gs::slice<1>(run_blocks<T>(w, ids, how).x, length - 1, length), w);
  return static_cast<std::int32_t>(gs::item(nn::sample(logits, temperature, key)));
}

}  // namespace lm
