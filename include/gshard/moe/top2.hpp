#pragma once

#include <cstdint>
#include <optional>

#include "gshard/moe/routing.hpp"
#include "gshard/ops/largest.hpp"

namespace gshard {
namespace detail {

template <class F>
struct top2_kernel {
  index_t experts;
  const F* probabilities;
  const index_t* choices;
  const float* draws;  // null without a key
  F* gates;
  bool* declined;

  GSHARD_FUNCTION void operator()(index_t token) const {
    const F first = probabilities[token * experts + choices[2 * token]];
    const F second = probabilities[token * experts + choices[2 * token + 1]];
    const F total = first + second == 0 ? 1 : first + second;  // a bias can choose two that underflowed
    gates[2 * token] = first / total;
    gates[2 * token + 1] = second / total;
    declined[2 * token] = false;
    declined[2 * token + 1] = draws != nullptr && 2 * gates[2 * token + 1] <= draws[token];
  }
};

/// The gates are a softmax over the two chosen logits, so the gradient goes straight to those.
template <class F>
struct top2_gradient_kernel {
  index_t experts;
  const index_t* choices;
  const F* gates;
  const F* gate_gradients;
  F* logit_gradients;

  GSHARD_FUNCTION void operator()(index_t token) const {
    const index_t at = 2 * token;
    const F first = gates[at] * gates[at + 1] * (gate_gradients[at] - gate_gradients[at + 1]);
    logit_gradients[token * experts + choices[at]] = first;
    logit_gradients[token * experts + choices[at + 1]] = -first;
  }
};

template <class F>
void weigh_top2(router_choices& router, const array& probabilities, value_id logits, std::optional<random::key> key) {
  router.gates = uninitialized_like("moe::top2", router.choices, dtype_of<F>);
  router.declined = uninitialized_like("moe::top2", router.choices, dtype::boolean);
  array draws =
      outline("moe::top2", probabilities.ranks, dtype::f32, probabilities.placed, with_size(probabilities.shape, 2, 1));
  if (key) {
    allocate("moe::top2", draws);
    fill_uniform<float>(draws, *key);
  }
  draws.space().for_each(
      draws.local.size(), pack_length,
      top2_kernel<F>{router.experts, probabilities.values<F>(), router.choices.values<index_t>(), draws.values<float>(),
                     router.gates.values<F>(), router.declined.values<bool>()});
  const auto rule = [form = form_of(probabilities), choices = router.choices,
                     gates = array(router.gates)](pullback& back) {
    const array incoming = back.take();
    const array result = zeros_like("moe::top2", form);
    result.space().for_each(
        gates.local.size() / 2, pack_length,
        top2_gradient_kernel<F>{form.shape[2], choices.template values<index_t>(), gates.template values<F>(),
                                incoming.values<F>(), result.values<F>()});
    back.give(0, result);
  };
  router.gates = recorded(router.gates, {logits}, rule);
}
GSHARD_COMPILED(weigh_top2<float>)
GSHARD_COMPILED(weigh_top2<double>)

}  // namespace detail

namespace moe {

/// GShard's router. Each token chooses its two likeliest experts, with their probabilities scaled to sum to 1 as gates.
/// Given a key, it keeps the second only if twice that gate exceeds its value in random::uniform<float>([G, S], key).
struct top2 {
  /// Slots per expert per group. If it is not given, ceil(capacity_factor · 2 · S / E), within 1..S.
  std::optional<std::int64_t> capacity = std::nullopt;
  double capacity_factor = 1;
  /// Follow the paper's Algorithm 1 rather than its authors' code: the balance loss is divided by E², and a second
  /// choice that loses the draw still uses up a slot.
  bool as_in_paper = false;

  /// Routes logits [G, S, E], of which only G may be split. It does not communicate.
  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(
      const Logits& logits, const std::type_identity_t<router_inputs<Logits>>& inputs = {}) const {
    using namespace detail;
    if constexpr (check_logits<Logits>()) {
      constexpr const char* operation = "moe::top2";
      const variable& scores = access::get(operation, logits);
      router_choices router;
      router.experts = scores.shape[2];
      if (router.experts < 2) fail(error_kind::shape, operation, ": logits of ", scores.shape, " have under 2 experts");
      router.capacity = expert_capacity(operation, capacity, capacity_factor, 2, scores.shape[1], router.experts);
      router.padding = checked_padding(operation, scores, inputs.padding);
      router.declined_use_slots = as_in_paper;
      if (inputs.bias)
        checked_against(operation, scores, "a bias", access::get(operation, *inputs.bias), {router.experts});

      using F = accumulator_t<element_of<Logits>>;
      const auto probabilities = softmax<2>(cast<F>(stop_gradient(logits)));
      router.choices = access::get(
          operation, largest<2>(inputs.bias ? probabilities + stop_gradient(*inputs.bias) : probabilities, 2).indices);
      weigh_top2<F>(router, access::get(operation, probabilities), source_of(scores), inputs.key);
      const auto experts = static_cast<double>(router.experts);
      return routing_access::make(operation, router, logits, as_in_paper ? 1 / experts : experts);
    } else {
      return {};
    }
  }
};

}  // namespace moe
}  // namespace gshard
