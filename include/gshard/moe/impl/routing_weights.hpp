#pragma once

// Turns the scores of the chosen experts into routing weights, for every built-in router.

#include "gshard/moe/choose.hpp"
#include "gshard/ops/impl/broadcast.hpp"
#include "gshard/ops/impl/softmax.hpp"

namespace gshard::detail {

template <class F>
array scores_of(const char* operation, const array& logits, const weighting& rule) {
  if (rule.sigmoid) return map_arrays<sigmoid_op, F, F>(operation, logits.placed, {logits});
  return normalize_exponentials<F>(operation, logits, 2, softmax_output::probabilities);
}

template <class F>
struct routing_weight_kernel {
  weighting rule;
  index_t k;
  index_t experts;
  const F* scores;
  const index_t* choices;
  F* weights;

  GSHARD_FUNCTION void operator()(index_t token, const row_team& team) const {
    F total = 0;
    for (index_t at = token * k + team.rank(); at < (token + 1) * k; at += team.size()) {
      weights[at] = choices[at] < 0 ? 0 : scores[token * experts + choices[at]];
      total += weights[at];
    }
    total = team.combined(add_op{}, total);
    if (!rule.normalize || total == 0) total = 1;  // a bias can choose only scores that underflowed
    for (index_t at = token * k + team.rank(); at < (token + 1) * k; at += team.size())
      weights[at] = static_cast<F>(rule.scale) * weights[at] / total;
  }
};

/// Goes straight to the logits, so that it never divides by a score.
template <class F>
struct logit_gradient_kernel {
  routing_weight_kernel<F> forward;
  const F* weight_gradients;
  F* out;

  GSHARD_FUNCTION void operator()(index_t token, const row_team& team) const {
    const auto& [rule, k, experts, scores, choices, weights] = forward;
    F weighted = 0;
    for (index_t at = token * k + team.rank(); at < (token + 1) * k; at += team.size())
      weighted += weights[at] * weight_gradients[at];
    weighted = team.combined(add_op{}, weighted);
    // Normalising cancels the softmax's denominator, through which the other logits act.
    const bool reaches_all = !rule.sigmoid && !rule.normalize;
    for (index_t e = token * experts + team.rank(); e < (token + 1) * experts; e += team.size())
      out[e] = reaches_all ? -scores[e] * weighted : 0;
    team.barrier();
    const F through_total = rule.normalize ? weighted / static_cast<F>(rule.scale) : 0;
    for (index_t at = token * k + team.rank(); at < (token + 1) * k; at += team.size()) {
      if (choices[at] < 0) continue;
      const index_t e = token * experts + choices[at];
      out[e] += weights[at] * (weight_gradients[at] - through_total) * (rule.sigmoid ? 1 - scores[e] : 1);
    }
  }
};

template <class F>
variable routing_weights_of(const char* operation, const variable& logits, const array& scores, const array& choices,
                            const weighting& rule) {
  const array weights = uninitialized_like(operation, choices, dtype_of<F>);
  const index_t tokens = product(choices.local.shape, 0, 2);
  const auto kernel = [=] {
    return routing_weight_kernel<F>{
        rule, choices.shape[2], scores.shape[2], scores.values<F>(), choices.values<index_t>(), weights.values<F>()};
  };
  for_teams(weights.space(), tokens, choices.shape[2], kernel());
  return recorded(weights, {source_of(logits)}, [=, form = form_of(scores)](pullback& back) {
    const array incoming = back.take();
    const array result = uninitialized_like(operation, form, form.type);
    for_teams(result.space(), tokens, form.shape[2],
              logit_gradient_kernel<F>{kernel(), incoming.values<F>(), result.values<F>()});
    back.give(0, result);
  });
}

}  // namespace gshard::detail
