#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/any_mesh.hpp"
#include "switch_transformer/model.hpp"
#include "switch_transformer/options.hpp"
#include "switch_transformer/sentinels.hpp"
#include "switch_transformer/transformers_beams.hpp"

namespace t5 {

/// The step of a search. It encodes the sources once, and keeps each block's keys and values. As in
/// Transformers, a step routes its token alone, so the decoder's experts drop none.
template <class T, class W = gs::accumulator_t<T>>
class decoder {
 public:
  decoder(const transformer<W>& weights, const token_ids& source) : w_(&weights), source_padding_(source < 0) {
    const stream<T> encoded = run_stack<T, W>(weights, source, nullptr, source.shape()[0], {});
    for (const block<W>& b : weights.decoder.blocks) {
      if (b.cross) b.cross->heads.remember(encoded.x, memories_.emplace_back().source);
    }
  }

  tensor<T, batch, whole, model> operator()(const nn::decode_step<Mesh, batch>& step) {
    stream<T> s = embedded<T>(*w_, w_->decoder, step.tokens, step.tokens.shape()[0], {});
    const seen_keys<T> seen{.mask = step.mask, .bias = bias_for(step)};
    for (std::size_t i = 0; i < memories_.size(); ++i)
      run_block(s, w_->decoder.blocks[i], memories_[i], source_padding_, seen, {});
    return logits_of(w_->decoder.norm(s.x), *w_);
  }

 private:
  /// A beam's slots share each position.
  [[nodiscard]] position_bias<T> bias_for(const nn::decode_step<Mesh, batch>& step) const {
    const std::int64_t slots = step.tokens.shape()[1];
    const auto bias =
        nn::relative_bias(w_->decoder.position_bias, 1, step.position + 1, {false, w_->rules.max_distance});
    const auto positions_of = [&](std::int64_t count) {
      return gs::iota<std::int64_t, gs::spec<whole>>(bias.mesh(), {count * slots}) / slots;
    };
    return gs::take<2>(gs::take<1>(bias, positions_of(1)), positions_of(step.position + 1));
  }

  const transformer<W>* w_;
  padding_flags source_padding_;
  std::vector<decoder_memory<T>> memories_;
};

/// Answers lines of text, a batch at a time.
template <class T, class W = gs::accumulator_t<T>>
class generator {
 public:
  generator(const transformer<W>& weights, const with_sentinels& pieces, const options& o)
      : mesh_(weights.embeddings.mesh()), w_(&weights), pieces_(&pieces), o_(&o) {}

  /// A blank line stays blank.
  std::vector<std::string> operator()(const std::vector<std::string>& lines) {
    std::vector<token_list> sources(lines.size());
    std::ranges::transform(lines, sources.begin(), [&](const std::string& line) { return pieces_->encode(line); });
    std::vector<std::string> answers;
    const auto size = static_cast<std::size_t>(o_->recipe.batch);
    for (std::size_t first = 0; first < lines.size(); first += size) {
      for (const token_list& tokens : outputs(std::span(sources).subspan(first, std::min(size, lines.size() - first))))
        answers.push_back(pieces_->decode(tokens));
    }
    return answers;
  }

  std::vector<token_list> outputs(std::span<const token_list> sources) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::int64_t> limits(sources.size());
    std::ranges::transform(sources, limits.begin(),
                           [&](const token_list& source) { return source.size() > 1 ? o_->search.max_tokens : 0; });
    const search_settings& how = o_->search;
    decoder<T> step(*w_, padded(sources));
    const auto found = how.beams > 1 && !o_->recipe.pretrained.empty()
                           ? transformers_beam_search(mesh_, step, limits, how)
                           : best_outputs(mesh_, std::move(step), limits, {how.start, how.end, how.beams});
    seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    for (std::size_t i = 0; i < found.size(); ++i) {
      tokens_ += std::min(std::ssize(found[i]) + 1, limits[i]);
      if (!o_->logits.empty()) keep_logits(sources[i], found[i]);
    }
    return found;
  }

  void finish() const {
    if (!logits_.empty()) gs::save(o_->logits, logits_);
    say(mesh_, tokens_, " tokens in ", seconds_, " s");
  }

 private:
  [[nodiscard]] token_ids padded(std::span<const token_list> rows) const {
    const std::size_t length = std::ranges::max(rows, {}, &token_list::size).size();
    token_list ids;
    for (const token_list& row : rows) {
      ids.insert(ids.end(), row.begin(), row.end());
      ids.insert(ids.end(), length - row.size(), -1);
    }
    return gs::from_global<gs::spec_of<token_ids>>(mesh_, {rows.size(), length}, ids);
  }

  /// With a row for each token, and one for what follows them.
  void keep_logits(const token_list& source, token_list output) {
    output.push_back(o_->search.end);
    transformer<W> w = *w_;
    w.rules.start = o_->search.start;
    const auto logits = logits_of(forward<T>(w, padded({&source, 1}), padded({&output, 1}), 1, {}).x, w);
    logits_.emplace(std::to_string(logits_.size() + 1), gs::replicate(gs::cast<float>(logits)));
  }

  Mesh mesh_;
  const transformer<W>* w_;
  const with_sentinels* pieces_;
  const options* o_;
  std::map<std::string, tensor<float, whole, whole, whole>> logits_;  // by line
  std::int64_t tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace t5
