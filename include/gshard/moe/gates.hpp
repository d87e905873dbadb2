#pragma once

// Turns the scores of the chosen experts into gates, for every built-in router.

#include <utility>

#include "gshard/moe/slots.hpp"
#include "gshard/ops/softmax.hpp"

namespace gshard::detail {

struct gate_rule {
  bool sigmoid = false;  // of each logit, in place of their softmax
  bool normalize = false;
  double scale = 1;
};

template <class F>
array scores_of(const char* operation, const array& logits, const gate_rule& rule) {
  if (rule.sigmoid) return map_arrays<sigmoid_op, F, F>(operation, logits.placed, {logits});
  return normalize_exponentials<F>(operation, logits, 2, softmax_output::probabilities);
}

template <class F>
struct gate_kernel {
  gate_rule rule;
  index_t k;
  index_t experts;
  const F* scores;
  const index_t* choices;
  F* gates;

  GSHARD_FUNCTION void operator()(index_t token) const {
    F total = 0;
    for (index_t at = token * k; at < (token + 1) * k; ++at) {
      gates[at] = choices[at] < 0 ? 0 : scores[token * experts + choices[at]];
      total += gates[at];
    }
    if (!rule.normalize || total == 0) total = 1;  // a bias can choose only scores that underflowed
    for (index_t at = token * k; at < (token + 1) * k; ++at) gates[at] = static_cast<F>(rule.scale) * gates[at] / total;
  }
};

/// Goes straight to the logits, so that it never divides by a score.
template <class F>
struct logit_gradient_kernel {
  gate_kernel<F> forward;
  const F* gate_gradients;
  F* out;

  GSHARD_FUNCTION void operator()(index_t token) const {
    const auto& [rule, k, experts, scores, choices, gates] = forward;
    F weighted = 0;
    for (index_t at = token * k; at < (token + 1) * k; ++at) weighted += gates[at] * gate_gradients[at];
    // Normalising cancels the softmax's denominator, through which the other logits act.
    const bool reaches_all = !rule.sigmoid && !rule.normalize;
    for (index_t e = token * experts; e < (token + 1) * experts; ++e) out[e] = reaches_all ? -scores[e] * weighted : 0;
    const F through_total = rule.normalize ? weighted / static_cast<F>(rule.scale) : 0;
    for (index_t at = token * k; at < (token + 1) * k; ++at) {
      if (choices[at] < 0) continue;
      const index_t e = token * experts + choices[at];
      out[e] += gates[at] * (gate_gradients[at] - through_total) * (rule.sigmoid ? 1 - scores[e] : 1);
    }
  }
};

template <class F>
variable gates_of(const char* operation, const variable& logits, const array& scores, const array& choices,
                  const gate_rule& rule) {
  const array gates = uninitialized_like(operation, choices, dtype_of<F>);
  const index_t tokens = product(choices.local.shape, 0, 2);
  const auto kernel = [=] {
    return gate_kernel<F>{
        rule, choices.shape[2], scores.shape[2], scores.values<F>(), choices.values<index_t>(), gates.values<F>()};
  };
  gates.space().for_each(tokens, choices.shape[2], kernel());
  return recorded(gates, {source_of(logits)}, [=, form = form_of(scores)](pullback& back) {
    const array incoming = back.take();
    const array result = uninitialized_like(operation, form, form.type);
    result.space().for_each(tokens, form.shape[2],
                            logit_gradient_kernel<F>{kernel(), incoming.values<F>(), result.values<F>()});
    back.give(0, result);
  });
}

}  // namespace gshard::detail
