#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "gshard/moe/choose.hpp"
#include "gshard/moe/router_inputs.hpp"

namespace gshard {

namespace detail {

template <class Logits>
using inputs_for = std::type_identity_t<moe::router_inputs<Logits>>;

template <class Logits>
routing_for<Logits> route_by(const router_config& how, const Logits& logits, const inputs_for<Logits>& inputs) {
  if constexpr (check_logits<Logits>()) {
    const char* operation = how.operation;
    const variable& scores = access::get(operation, logits);
    const operation_span span(scores, operation);
    array bias;
    if (inputs.bias) {
      bias = checked_against(operation, scores, "a bias", access::get(operation, *inputs.bias), {scores.shape[2]});
    }
    const array padding = checked_padding(operation, scores, inputs.padding);
    const Logits real = without_padding(operation, logits, padding);
    const router_choices router =
        make_choices<accumulator_t<element_of<Logits>>>(how, access::get(operation, real), padding, bias, inputs.key);
    const auto experts = static_cast<double>(router.experts);
    const double balance_scale = how.as_in_paper ? 1 / experts : experts;
    return routing_access::make(operation, router, real, how.experts_choose ? 0 : balance_scale);
  } else {
    return {};
  }
}

}  // namespace detail

namespace moe {

/// Each router takes logits [G, S, E], of which only G may be split, and does not communicate. An expert has `capacity`
/// slots per group or, if that is not given, ceil(capacity_factor · k · S / E) within 1..S.
///
/// GShard's router. Each token chooses its two likeliest experts, with their probabilities scaled to sum to 1 as
/// routing weights. Given a key, it keeps the second only if twice that routing weight exceeds its value in
/// random::uniform<float>([G, S], key).
struct top2 {
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = 1;
  /// Follow the paper's Algorithm 1 rather than its authors' code: the balance loss is divided by E², and a second
  /// choice that loses the draw still uses up a slot.
  bool as_in_paper = false;

  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(const Logits& logits,
                                                       const detail::inputs_for<Logits>& inputs = {}) const {
    return detail::route_by({"moe::top2", 2, capacity, capacity_factor, {.normalize = true}, 1, 1, true, as_in_paper},
                            logits, inputs);
  }
};

/// Switch Transformer's router. Each token goes to its likeliest expert, with that probability as its routing weight.
struct top1 {
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = 1.25;
  /// Given a key, `moe::layer` multiplies the input that it makes logits of by uniform(1 - jitter, 1 + jitter).
  double jitter = 0.01;

  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(const Logits& logits,
                                                       const detail::inputs_for<Logits>& inputs = {}) const {
    return detail::route_by({"moe::top1", 1, capacity, capacity_factor}, logits, inputs);
  }
};

/// Mixtral's router. Each token goes to its k likeliest experts, with their probabilities as routing weights.
struct top_k {
  std::int64_t k = 2;
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = dropless;
  /// Scale each token's routing weights to sum to 1.
  bool normalize = true;

  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(const Logits& logits,
                                                       const detail::inputs_for<Logits>& inputs = {}) const {
    return detail::route_by({"moe::top_k", k, capacity, capacity_factor, {.normalize = normalize}}, logits, inputs);
  }
};

/// Each expert takes the C tokens of a group that are likeliest to be its own, with those probabilities as routing
/// weights. It sees later tokens, so it is not for decoders. K is E, and the balance loss is 0.
struct expert_choice {
  detail::slot_count capacity = std::nullopt;
  /// The experts per token, on average.
  double capacity_factor = 1;

  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(const Logits& logits,
                                                       const detail::inputs_for<Logits>& inputs = {}) const {
    return detail::route_by({.operation = "moe::expert_choice",
                             .capacity = capacity,
                             .capacity_factor = capacity_factor,
                             .experts_choose = true},
                            logits, inputs);
  }
};

/// DeepSeek-V3's router. Experts form `groups` sets of neighbours, each scored by its two best sigmoid(logit) + bias.
/// A token goes to the k best experts of its `kept_groups` best sets, with their sigmoids as routing weights.
struct grouped_sigmoid {
  std::int64_t k = 2;
  std::int64_t groups = 1;
  std::int64_t kept_groups = 1;
  /// Multiplies the routing weights, after they are normalised.
  double scale = 1;
  detail::slot_count capacity = std::nullopt;
  double capacity_factor = dropless;
  /// Scale each token's routing weights to sum to 1.
  bool normalize = true;
  double bias_rate = 0.001;

  template <tensor Logits>
  [[nodiscard]] detail::routing_for<Logits> operator()(const Logits& logits,
                                                       const detail::inputs_for<Logits>& inputs = {}) const {
    return detail::route_by(
        {"moe::grouped_sigmoid", k, capacity, capacity_factor, {true, normalize, scale}, groups, kept_groups}, logits,
        inputs);
  }

  /// The bias [E] for the next step: lower by `bias_rate` where a load [E] is above the mean, and higher where below.
  template <tensor Bias, tensor Loads>
  [[nodiscard]] Bias updated_bias(const Bias& bias, const Loads& loads) const {
    using T = element_of<Bias>;
    static_assert(std::same_as<T, accumulator_t<T>>,
                  "moe::grouped_sigmoid: a bias of 16 bits would lose its small steps; keep it in float");
    if (!(bias_rate >= 0)) {
      detail::fail(error_kind::invalid_argument, "moe::grouped_sigmoid: bias_rate is ", bias_rate,
                   ", but must be at least 0");
    }
    const auto shortfall = sum(loads) - loads * loads.size();
    return bias + (cast<T>(shortfall > 0) - cast<T>(shortfall < 0)) * bias_rate;
  }
};

}  // namespace moe

}  // namespace gshard
