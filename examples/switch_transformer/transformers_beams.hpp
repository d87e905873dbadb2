#pragma once

// Beam search by Transformers' rules. nn::beam_search has GShard's length penalty and stops later, so it would give a
// Hugging Face model other answers.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "common/mesh.hpp"
#include "common/vocabulary.hpp"
#include "switch_transformer/search_settings.hpp"

namespace t5 {

/// One source's hypotheses.
class transformers_beam {
 public:
  transformers_beam(std::int64_t limit, const search_settings& how)
      : limit_(limit), how_(how), live_(limit > 0 ? 1 : 0) {}

  [[nodiscard]] bool is_open() const { return !live_.empty(); }
  [[nodiscard]] common::token_list best() const { return done_.empty() ? common::token_list{} : done_.front().tokens; }

  /// Appends each slot's last token, and its row of the mask, which hides all keys but its ancestors' and its own.
  void describe(std::size_t position, common::token_list& last, std::vector<bool>& hidden) const {
    const auto slots = static_cast<std::size_t>(how_.beams);
    for (std::size_t slot = 0; slot < slots; ++slot) {
      const bool has_past = slot < live_.size() && position > 0;
      last.push_back(has_past ? live_[slot].tokens.back() : how_.start);
      for (std::size_t t = 0; t <= position; ++t) {
        const std::size_t seen = has_past && t < position ? live_[slot].slots[t] : slot;
        for (std::size_t key = 0; key < slots; ++key) hidden.push_back(key != seen);
      }
    }
  }

  /// Takes the same number of likeliest next tokens for every slot, with their log-probabilities.
  void advance(std::span<const std::int64_t> tokens, std::span<const double> scores) {
    if (!is_open()) return;
    const std::size_t each = tokens.size() / static_cast<std::size_t>(how_.beams);
    const std::vector<path> parents = std::exchange(live_, {});
    const std::int64_t length = std::ssize(parents.front().tokens) + 1;
    std::vector<std::pair<double, std::size_t>> costs;
    for (std::size_t i = 0; i < parents.size() * each; ++i) {
      const double total = parents[i / each].score + scores[i];
      if (std::isfinite(total)) costs.emplace_back(-total, i);
    }
    std::ranges::sort(costs);
    for (std::int64_t rank = 0; const auto& [cost, i] : costs) {
      const bool may_finish = rank++ < how_.beams;
      if (std::ssize(live_) == how_.beams || (length == limit_ && !may_finish)) break;
      path next = parents[i / each];
      next.score = -cost;
      next.slots.push_back(i / each);
      if (tokens[i] != how_.end) next.tokens.push_back(static_cast<std::int32_t>(tokens[i]));
      if (tokens[i] != how_.end && length < limit_) {
        live_.push_back(std::move(next));
      } else if (may_finish) {
        next.score = penalized(next.score, length);
        done_.push_back(std::move(next));
      }
    }
    std::ranges::sort(done_, std::greater{}, &path::score);
    if (std::ssize(done_) < how_.beams) return;
    done_.resize(static_cast<std::size_t>(how_.beams));
    if (is_open() && !may_improve(length)) live_.clear();
  }

 private:
  struct path {
    common::token_list tokens;
    std::vector<std::size_t> slots;  // that it had at each earlier step
    double score = 0;
  };

  [[nodiscard]] double penalized(double score, std::int64_t length) const {
    return score / std::pow(static_cast<double>(length), how_.length_penalty);
  }

  [[nodiscard]] bool may_improve(std::int64_t length) const {
    if (how_.stops == stopping::when_full) return false;
    const bool looks_ahead = how_.stops == stopping::when_impossible && how_.length_penalty > 0;
    return penalized(live_.front().score, looks_ahead ? limit_ : length) > done_.back().score;
  }

  std::int64_t limit_;
  search_settings how_;
  std::vector<path> live_;
  std::vector<path> done_;
};

/// A collective, with the step and the limits of nn::beam_search. It gives each source's best output.
template <class Step>
std::vector<common::token_list> transformers_beam_search(const common::Mesh& mesh, Step& step,
                                                         const std::vector<std::int64_t>& limits,
                                                         const search_settings& how) {
  using namespace common;
  const auto slots = static_cast<std::size_t>(how.beams);
  std::vector<transformers_beam> beams;
  beams.reserve(limits.size());
  for (const std::int64_t limit : limits) beams.emplace_back(limit, how);
  for (std::size_t position = 0; std::ranges::any_of(beams, &transformers_beam::is_open); ++position) {
    token_list last;
    std::vector<bool> hidden;
    for (const transformers_beam& b : beams) b.describe(position, last, hidden);
    const auto logits = step(nn::decode_step<Mesh, batch>{
        gs::from_global<gs::spec<batch, whole>>(mesh, {beams.size(), slots}, last), static_cast<std::int64_t>(position),
        gs::from_global<gs::spec<batch, whole, whole>>(mesh, {beams.size(), slots, (position + 1) * slots}, hidden)});
    // One more than fills the beam, since one may be the end.
    const auto best =
        gs::largest<2>(gs::log_softmax<2>(gs::cast<gs::accumulator_t<gs::element_of<decltype(logits)>>>(logits)),
                       std::min(how.beams + 1, logits.shape()[2]));
    const std::vector<std::int64_t> tokens = gs::to_vector(best.indices);
    const std::vector<double> scores = gs::to_vector(gs::cast<double>(best.values));
    const std::size_t each = tokens.size() / beams.size();
    for (std::size_t b = 0; b < beams.size(); ++b)
      beams[b].advance(std::span(tokens).subspan(b * each, each), std::span(scores).subspan(b * each, each));
  }
  std::vector<token_list> found(beams.size());
  std::ranges::transform(beams, found.begin(), &transformers_beam::best);
  return found;
}

}  // namespace t5
