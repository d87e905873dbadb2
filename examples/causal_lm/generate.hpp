#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "causal_lm/model.hpp"
#include "causal_lm/options.hpp"
#include "causal_lm/text_codec.hpp"

namespace causal_lm {

/// A collective: the answers to a batch of prompts.
using answerer = std::function<std::vector<token_list>(const std::vector<token_list>&, const nn::generate_options&)>;

/// The caches start with room for the prompts and a usual answer, since most answers end well before their limit.
template <class T>
answerer answerer_for(const transformer<T>& w, const architecture& a) {
  return [&w, &a](const std::vector<token_list>& prompts, const nn::generate_options& how) {
    std::int64_t room = 0;
    for (const token_list& prompt : prompts) room = std::max(room, std::ssize(prompt));
    room += std::min<std::int64_t>(how.max_tokens, 256);
    return nn::generate<batch>(w.norm.mesh(), prompts, decoder_for(w, a, room), how);
  };
}

/// A collective. Rank 0 reads the prompts and prints the answers, of which the first in a batch appears as it is
/// written.
void answer_prompts(const Mesh& mesh, const options& o, const text_codec& codec, nn::generate_options how,
                    const answerer& answer);

}  // namespace causal_lm
