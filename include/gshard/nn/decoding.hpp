#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gshard/nn/beams.hpp"
#include "gshard/ops/from_host.hpp"
#include "gshard/ops/largest.hpp"
#include "gshard/ops/optional_input.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard {

namespace nn {

/// `Batch` splits the sequences.
template <class Mesh, class Batch>
struct decode_step {
  /// [B, slots]: each hypothesis's last token. Their keys and values go on the end of the cache, side by side.
  sharded_tensor<std::int32_t, Mesh, spec<Batch, whole>> tokens;
  /// Of all of them, from 0.
  std::int64_t position = 0;
  /// [B, slots, (position + 1) · slots], for self-attention. It hides all but each hypothesis's ancestors and itself.
  detail::optional_input<sharded_tensor<bool, Mesh, spec<Batch, whole, whole>>> mask = std::nullopt;
};

}  // namespace nn

namespace detail {

template <class Logits>
void check_step_logits(const char* operation, const Logits& logits, index_t sequences, index_t slots) {
  static_assert(floating_element<element_of<Logits>> && Logits::ndim == 3 && !partial_tensor<Logits>,
                "nn::greedy_search or nn::beam_search: the step must return floating-point logits [B, slots, V] that "
                "are not partial; cast, reshape or all_reduce them");
  if (logits.shape()[0] == sequences && logits.shape()[1] == slots) return;
  fail(error_kind::shape, operation, ": the step was given tokens [", sequences, ", ", slots, "], but gave logits ",
       logits.shape());
}

void check_marks(const char* operation, const nn::decode_options& options);

std::vector<std::int32_t> last_tokens(std::span<const beam> beams, std::size_t slots, std::int32_t start);

std::vector<bool> ancestor_mask(std::span<const beam> beams, std::size_t slots, std::size_t position);

}  // namespace detail

namespace nn {

/// Both searches call step(decode_step) for each position, which returns logits [B, slots, V] and keeps its own caches.
/// They are collectives, and give every rank every sequence. `limits` has the most tokens for each of the B.
///
/// Always takes the likeliest token. There is one slot, and no mask.
template <class Batch, class Mesh, class Step>
[[nodiscard]] std::vector<std::vector<std::int32_t>> greedy_search(const Mesh& mesh,
                                                                   const std::vector<std::int64_t>& limits, Step&& step,
                                                                   const decode_options& options) {
  detail::check_marks("nn::greedy_search", options);
  std::vector<std::vector<std::int32_t>> sequences(limits.size());
  std::vector<std::int32_t> last(limits.size(), options.start);
  const auto is_open = [&](std::size_t b, std::int64_t position) {
    return std::ssize(sequences[b]) == position && position < limits[b];
  };
  for (std::int64_t position = 0, open = std::ranges::count_if(limits, [](auto n) { return n > 0; }); open > 0;
       ++position) {
    const auto logits =
        step(decode_step<Mesh, Batch>{from_global<spec<Batch, whole>>(mesh, {last.size(), 1}, last), position});
    detail::check_step_logits("nn::greedy_search", logits, std::ssize(limits), 1);
    last = to_vector(cast<std::int32_t>(argmax<2>(logits)));
    open = 0;
    for (std::size_t b = 0; b < last.size(); ++b) {
      if (is_open(b, position) && last[b] != options.end) sequences[b].push_back(last[b]);
      open += is_open(b, position + 1) ? 1 : 0;
    }
  }
  return sequences;
}

/// GShard's flat beam search. A sequence's hypotheses are interleaved in one cache, and a step reorders only the mask.
/// It gives up to `beams` hypotheses for each sequence, best first.
template <class Batch, class Mesh, class Step>
[[nodiscard]] std::vector<std::vector<hypothesis>> beam_search(const Mesh& mesh,
                                                               const std::vector<std::int64_t>& limits, Step&& step,
                                                               const decode_options& options) {
  detail::check_marks("nn::beam_search", options);
  if (options.beams < 1 || !(options.length_penalty >= 0)) {
    detail::fail(error_kind::invalid_argument,
                 "nn::beam_search: beams must be at least 1, and length_penalty at least 0");
  }
  const auto slots = static_cast<std::size_t>(options.beams);
  std::vector<detail::beam> beams;
  beams.reserve(limits.size());
  for (const std::int64_t limit : limits) beams.emplace_back(limit, options);
  const auto is_open = [](const detail::beam& b) { return !b.live().empty(); };
  for (std::size_t position = 0; std::ranges::any_of(beams, is_open); ++position) {
    const auto logits = step(decode_step<Mesh, Batch>{
        from_global<spec<Batch, whole>>(mesh, {beams.size(), slots}, detail::last_tokens(beams, slots, options.start)),
        static_cast<std::int64_t>(position),
        from_global<spec<Batch, whole, whole>>(mesh, {beams.size(), slots, (position + 1) * slots},
                                               detail::ancestor_mask(beams, slots, position))});
    detail::check_step_logits("nn::beam_search", logits, std::ssize(limits), options.beams);
    // One more than fills the beam, since one may be the end.
    const auto best = largest<2>(log_softmax<2>(cast<accumulator_t<element_of<decltype(logits)>>>(logits)),
                                 std::min(options.beams + 1, logits.shape()[2]));
    const std::vector<std::int64_t> tokens = to_vector(best.indices);
    const std::vector<double> scores = to_vector(cast<double>(best.values));
    const std::size_t each = tokens.size() / beams.size() / slots;
    for (std::size_t b = 0; b < beams.size(); ++b) {
      beams[b].advance(std::span(tokens).subspan(b * slots * each), std::span(scores).subspan(b * slots * each), each);
    }
  }
  std::vector<std::vector<hypothesis>> found(beams.size());
  std::ranges::transform(beams, found.begin(), &detail::beam::finished);
  return found;
}

}  // namespace nn

}  // namespace gshard
