#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "train_lm/model.hpp"

namespace lm {

/// Draws the token after `text`. Adding Gumbel noise to the logits and taking the largest is a draw from their softmax,
/// and needs no rank to hold the whole vocabulary.
template <class T, class W>
std::int32_t next_token(const transformer<W>& w, std::span<const std::int32_t> text, const pass& how,
                        double temperature, gs::random::key key) {
  const Mesh mesh = w.norm.mesh();
  const std::int64_t length = std::min(std::ssize(text), w.positions.shape()[0]);
  const auto ids =
      gs::from_global<gs::spec_of<token_ids>>(mesh, {1, length}, text.last(static_cast<std::size_t>(length)));
  const auto logits = gs::cast<W>(logits_of(gs::slice<1>(run_blocks<T>(w, ids, how).x, length - 1, length), w));
  const auto uniform = gs::random::uniform<W, gs::spec_of<decltype(logits)>>(mesh, logits.shape(), key);
  const auto noise = -gs::log(-gs::log(gs::maximum(uniform, 1e-20)));
  return static_cast<std::int32_t>(gs::item(gs::argmax<2>(logits + temperature * noise)));
}

}  // namespace lm
