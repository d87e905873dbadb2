#pragma once

#include <cstdint>
#include <vector>

#include "translate/model.hpp"

namespace translate {

/// The step of a search. It encodes the sources once, and keeps each layer's keys and values.
template <class T, class W = gs::accumulator_t<T>>
class decoder {
 public:
  decoder(const transformer<W>& weights, const token_ids& source) : w_(&weights), source_padding_(source < 0) {
    const stream<T> encoded = encode<T>(weights, source, source.shape()[0], {});
    for (const auto& layer : weights.decoder.layers)
      layer.cross_attention.remember(encoded.x, memories_.emplace_back().source);
  }

  tensor<T, batch, whole, model> operator()(const nn::decode_step<Mesh, batch>& step) {
    stream<T> s = embedded<T>(w_->decoder.embeddings, step.tokens, positions_for(*w_, step.position, 1),
                              step.tokens.shape()[0], {});
    for (std::size_t i = 0; i < memories_.size(); ++i) {
      run_decoder_layer(s, w_->decoder.layers[i], memories_[i], source_padding_, {.mask = step.mask}, {});
    }
    return logits_of(s.x, *w_);
  }

 private:
  const transformer<W>* w_;
  padding_flags source_padding_;
  std::vector<decoder_memory<T>> memories_;
};

}  // namespace translate
