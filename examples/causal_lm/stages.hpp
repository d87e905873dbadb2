#pragma once

// The model as a pipeline, which with one stage and one micro-batch is the plain model.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "causal_lm/model.hpp"

namespace causal_lm {

inline token_ids inputs_of(const token_ids& rows) { return gs::slice<1>(rows, 0, rows.shape()[1] - 1); }
inline token_ids labels_of(const token_ids& rows) { return gs::slice<1>(rows, 1, rows.shape()[1]); }

inline std::size_t first_block_of(int index, const Mesh& mesh, const architecture& a) {
  return static_cast<std::size_t>(index) * a.blocks.size() / static_cast<std::size_t>(mesh.size<stage>());
}

/// Tied embeddings serve the first stage and the last, so every stage has them.
template <class T>
void keep_on_stages(transformer<T>& w, const architecture& a) {
  const Mesh mesh = w.norm.mesh();
  const int last = mesh.size<stage>() - 1;
  for (int index = 0; index <= last; ++index) {
    for (std::size_t i = first_block_of(index, mesh, a); i < first_block_of(index + 1, mesh, a); ++i)
      gs::keep_on_stage<stage>(w.blocks[i], index);
  }
  gs::keep_on_stage<stage>(w.norm, last);
  if (a.tied) return;
  gs::keep_on_stage<stage>(w.embeddings, 0);
  gs::keep_on_stage<stage>(w.head, last);
}

/// By default each has a sequence for every rank that splits the batch, and there are at most four for each stage.
inline std::vector<token_ids> micro_batches_of(const token_ids& rows, std::int64_t wanted) {
  const Mesh mesh = rows.mesh();
  const std::int64_t count = rows.shape()[0];
  const std::int64_t stages = mesh.size<stage>();
  if (wanted == 0) wanted = stages == 1 ? 1 : std::min(count / mesh.size<batch>(), 4 * stages);
  wanted = std::clamp<std::int64_t>(wanted, 1, count);
  if (wanted == 1) return {rows};
  std::vector<token_ids> parts;
  parts.reserve(static_cast<std::size_t>(wanted));
  for (std::int64_t i = 0; i < wanted; ++i)
    parts.push_back(gs::slice<0>(rows, i * count / wanted, (i + 1) * count / wanted));
  return parts;
}

/// A micro-batch is rows of tokens, each of which but the first is predicted.
template <class T>
struct staged_transformer {
  const architecture* a;
  bool remat = false;
  double divisor = 1;  // of the sum of the tokens' losses

  [[nodiscard]] activations<T> between(const token_ids& rows) const {
    return gs::declare<T, gs::spec_of<activations<T>>>(rows.mesh(), {rows.shape()[0], rows.shape()[1] - 1, a->width});
  }

  [[nodiscard]] activations<T> first(const transformer<T>& w, const token_ids& rows) const {
    const auto tokens = gs::shard<by_token>(inputs_of(rows));
    const activations<T> x = embedded(w, *a, tokens);
    return gs::where(gs::unsqueeze<2>(tokens == a->padding_token), gs::stop_gradient(x), x);
  }

  [[nodiscard]] activations<T> stage(const transformer<T>& w, activations<T> x, const token_ids& rows,
                                     int index) const {
    const Mesh mesh = rows.mesh();
    const auto tokens = gs::shard<by_token>(inputs_of(rows));
    const model_input in{tokens, gs::iota<std::int64_t, by_token, 1>(mesh, tokens.shape()), a->rope};
    const auto alone = [](const auto&... arguments) { return run_block<T>(arguments..., nullptr); };
    for (std::size_t i = first_block_of(index, mesh, *a); i < first_block_of(index + 1, mesh, *a); ++i)
      x = remat ? gs::remat(alone, x, w.blocks[i], a->blocks[i], in) : alone(x, w.blocks[i], a->blocks[i], in);
    return x;
  }

  [[nodiscard]] tensor<float> last(const transformer<T>& w, const activations<T>& x, const token_ids& rows) const {
    return gs::sum(nn::token_losses(logits_of(x, w, *a), labels_of(rows))) / divisor;
  }
};

/// The sum over the tokens that are predicted.
template <class T>
double total_loss(const transformer<T>& w, const architecture& a, const token_ids& rows, std::int64_t micro_batches) {
  return gs::item(gs::pipeline_value<stage>(staged_transformer<T>{&a}, w, micro_batches_of(rows, micro_batches)));
}

/// On a mesh with one stage.
template <class T>
logits<T> all_logits(const transformer<T>& w, const architecture& a, const token_ids& rows) {
  const staged_transformer<T> whole_model{&a};
  return logits_of(whole_model.stage(w, whole_model.first(w, rows), rows, 0), w, a);
}

}  // namespace causal_lm
