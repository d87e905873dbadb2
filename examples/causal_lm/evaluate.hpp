#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "causal_lm/options.hpp"
#include "causal_lm/stages.hpp"
#include "common/stop_signals.hpp"

namespace causal_lm {

/// Cuts tokens into rows of `context` + 1 that overlap by one, so that each token but the first is predicted once.
struct sequences {
  std::span<const std::int32_t> tokens;
  std::int64_t context;

  [[nodiscard]] std::int64_t predicted() const { return std::max<std::int64_t>(std::ssize(tokens) - 1, 0); }
  [[nodiscard]] std::int64_t size() const { return (predicted() + context - 1) / context; }

  /// Past the last token it has -1.
  void operator()(std::int64_t number, std::span<std::int32_t> row) const {
    const auto rest = tokens.subspan(std::min(static_cast<std::size_t>(number * context), tokens.size()));
    std::ranges::fill(row, -1);
    std::ranges::copy(rest.first(std::min(rest.size(), row.size())), row.begin());
  }
};

using row_stream = gs::batch_stream<std::int32_t, Mesh, gs::spec_of<token_ids>>;

inline std::size_t first_held_out(const token_list& tokens) { return tokens.size() * 9 / 10; }

/// What is evaluated of a text.
inline sequences scored_part(const token_list& tokens, bool held_out, const options& o) {
  auto part = std::span(tokens).subspan(held_out ? first_held_out(tokens) : 0);
  if (std::ssize(part) > o.flags.eval_tokens) part = part.first(static_cast<std::size_t>(o.flags.eval_tokens) + 1);
  return {part, std::clamp<std::int64_t>(std::ssize(part) - 1, 1, o.recipe.context)};
}

/// The mean cross-entropy, or nothing if a signal stopped it. With a path, it saves the first batch's logits there.
template <class T>
std::optional<double> mean_loss(const transformer<T>& w, const options& o, const sequences& text,
                                const std::string& logits_path = "") {
  const Mesh mesh = w.norm.mesh();
  const std::int64_t at_a_time = std::min(o.recipe.batch, text.size());
  row_stream stream(mesh, {at_a_time, text.context + 1}, text.size() + at_a_time, text, {.prefetch = false});
  double total = 0;
  while (stream.position() < text.size()) {
    if (common::is_interrupted(mesh)) return std::nullopt;
    const token_ids rows = stream.next();
    total += total_loss(w, o.shape, rows, o.splits.micro_batches);
    if (logits_path.empty() || stream.position() > at_a_time) continue;
    gs::save(logits_path, std::pair{inputs_of(rows), all_logits(w, o.shape, rows)},
             {{"0", {"tokens", {at_a_time, text.context}}},
              {"1", {"logits", {at_a_time, text.context, o.shape.vocabulary}}}});
  }
  return total / static_cast<double>(text.predicted());
}

}  // namespace causal_lm
