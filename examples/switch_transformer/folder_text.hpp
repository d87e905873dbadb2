#pragma once

#include <stdexcept>
#include <string>

#include "common/text_file.hpp"
#include "switch_transformer/options.hpp"
#include "switch_transformer/sentinels.hpp"
#include "switch_transformer/spans.hpp"

namespace t5 {

/// Cuts a training text again if the folder adds tokens, and checks that it has the sentinels for a window.
inline void fit_to_tokenizer(common::tokenized_text& text, const recipe& r, const with_sentinels& pieces) {
  const std::int64_t spans = span_corruption(r.context).spans;
  if (const std::int64_t sentinels = std::ssize(pieces.sentinels()); sentinels < spans) {
    throw std::runtime_error(r.pretrained + "tokenizer_config.json: extra_ids gives " + std::to_string(sentinels) +
                             " sentinels, but this --context needs " + std::to_string(spans));
  }
  if (!pieces.adds_words()) return;
  const std::string source = common::text_or_story(r.text.path);
  text.tokens = pieces.encode_text(common::read_text(source));
  if (std::ssize(text.tokens) < 10 * r.context) {
    throw std::runtime_error(source + ": it has " + std::to_string(text.tokens.size()) +
                             " tokens, but this --context needs at least " + std::to_string(10 * r.context));
  }
}

}  // namespace t5
