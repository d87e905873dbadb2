#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/moe/dispatch.hpp"
#include "gshard/moe/router_logits.hpp"
#include "gshard/nn/stray_rows.hpp"

namespace gshard {

namespace detail {

template <class Result, class Tokens>
concept tokens_like = moe::dispatched<Result> && std::same_as<element_of<Result>, element_of<Tokens>> &&
                      std::same_as<typename std::remove_cvref_t<Result>::groups_type, typename Tokens::groups_type> &&
                      std::same_as<typename std::remove_cvref_t<Result>::experts_type, typename Tokens::experts_type>;

template <class R, class Logits, class... Tokens>
concept routes =
    requires(const R& r, const Logits& logits, const moe::router_inputs<Logits>& inputs, const Tokens&... x) {
      { r(logits, inputs, x...) } -> std::same_as<routing_for<Logits>>;
    };

/// The logits that a layer makes of this input. For a faulty one, a likely type.
template <class X>
using logits_for = sharded_tensor<accumulator_t<floating_or_float<X>>, mesh_of<X>,
                                  spec<split_for<mesh_of<X>, layout_of<X>[0].code>, whole, whole>>;

template <class X, class Axis>
using tokens_for = moe::tokens<floating_or_float<X>, mesh_of<X>, split_for<mesh_of<X>, layout_of<X>[0].code>, Axis,
                               spec<whole, whole>>;

}  // namespace detail

namespace moe {

/// Maps (logits, inputs) to a `routing`. One that takes a third argument is given the layer's input x too, with zeros
/// on its padding and no jitter.
template <class R, class Logits, class X = Logits>
concept router = detail::routes<R, Logits> || detail::routes<R, Logits, X>;

/// Maps tokens to tokens of the same dispatch and element type, which may be partial.
template <class E, class Tokens>
concept expert = requires(const E& e, Tokens rows) {
  { e(std::move(rows)) } -> detail::tokens_like<Tokens>;
};

/// Maps a layer's input to a tensor like it.
template <class S, class X>
concept shared_expert = requires(const S& s, const X& x) {
  { s(x) } -> std::same_as<X>;
};

struct no_shared_experts {};

/// A layer's second argument.
template <tensor X>
struct layer_inputs {
  /// Without a key there is no jitter and routing is deterministic, as in evaluation.
  std::optional<random::key> key = std::nullopt;
  /// [G, S], true on padding, which goes to no routed expert.
  decltype(router_inputs<detail::logits_for<X>>::padding) padding = std::nullopt;
};

template <tensor X>
struct layer_output {
  X y;
  detail::routing_for<detail::logits_for<X>> route;
  /// What this rank's dispatch, experts and combine communicated.
  gshard::traffic traffic;
};

/// A router, the matrix that makes its logits, and experts that `Axis` splits. T is that matrix's type. The layer is a
/// tree, so it has gradients and checkpoints. A router is part of it only if it lists fields: options are not saved.
template <class T, class Mesh, class Axis, class Router, class Experts, class Shared = no_shared_experts>
class layer {
 public:
  using gate_type = sharded_tensor<T, Mesh, spec<whole, whole>>;
  using bias_type = sharded_tensor<accumulator_t<T>, Mesh, spec<whole>>;
  using loads_type = sharded_tensor<std::int64_t, Mesh, spec<whole>>;

  Router router;
  gate_type gate;  ///< [M, E]: the router matrix, under the name that Hugging Face gives it.
  /// [E], and at least float. It starts at zero if the router has `updated_bias`, and else there is none.
  buffer<std::optional<bias_type>> bias;
  Experts experts;
  Shared shared;

  /// An empty layer, to assign to.
  layer() = default;

  layer(Router chooser, gate_type to_logits, Experts routed)
      : layer(std::move(chooser), std::move(to_logits), std::move(routed), {}) {
    static_assert(std::is_empty_v<Shared>, "moe::layer: its type has shared experts; pass them as the last argument");
  }

  layer(Router chooser, gate_type to_logits, Experts routed, Shared for_every_token)
      : router(std::move(chooser)),
        gate(std::move(to_logits)),
        experts(std::move(routed)),
        shared(std::move(for_every_token)) {
    if constexpr (updates_bias) bias.value = zeros<accumulator_t<T>, spec<whole>>(gate.mesh(), {gate.shape()[1]});
  }

  /// x is [G, S, M], with only G split. It issues the collectives of `dispatch` and `combine`, and an all-reduce for a
  /// split hidden width.
  template <tensor X>
  [[nodiscard]] layer_output<X> operator()(const X& x, const std::type_identity_t<layer_inputs<X>>& inputs = {}) const {
    if constexpr (check_parts<X>()) {
      using logits = detail::logits_for<X>;
      router_inputs<logits> for_router{inputs.key, inputs.padding};
      if (bias.value) for_router.bias = cast<element_of<logits>>(*bias.value);
      const detail::array padding =
          detail::checked_padding("moe::layer", detail::access::get("moe::layer", x), inputs.padding);
      layer_output<X> out{{}, route(detail::without_padding("moe::layer", x, padding), for_router), x.mesh().traffic()};
      out.y = shard<spec_of<X>>(combine(experts(dispatch<Axis>(x, out.route)), out.route));
      out.traffic = x.mesh().traffic() - out.traffic;
      if constexpr (has_shared)
        out.y = std::move(out.y) + shared(detail::with_harmless_padding("moe::layer", x, inputs.padding));
      return out;
    } else {
      return {};
    }
  }

  /// Call it after each optimizer step, with the sum of `route.loads()` over that step.
  void update_bias(const loads_type& loads) {
    static_assert(updates_bias, "moe::layer: the router has no updated_bias(bias, loads); use grouped_sigmoid");
    if constexpr (updates_bias) {
      if (!bias.value) detail::fail(error_kind::invalid_argument, "moe::layer: there is no bias to update");
      bias.value = router.updated_bias(*bias.value, loads);
    }
  }

  [[nodiscard]] auto gshard_fields() { return fields_of(*this); }
  [[nodiscard]] auto gshard_fields() const { return fields_of(*this); }
  static constexpr std::string_view gshard_field_names() { return "gate, bias, experts, shared, router"; }

 private:
  static constexpr bool has_shared = !std::same_as<Shared, no_shared_experts>;
  static constexpr bool updates_bias =
      requires(const Router& r, const bias_type& b, const loads_type& loads) { r.updated_bias(b, loads); };

  template <class Self>
  static auto fields_of(Self& self) {
    if constexpr (detail::plain_value<Router> && !detail::tree_struct<Router>) {
      return std::tie(self.gate, self.bias, self.experts, self.shared);
    } else {
      return std::tie(self.gate, self.bias, self.experts, self.shared, self.router);
    }
  }

  template <class X>
  static constexpr auto check_parts() {
    constexpr detail::layout placed = detail::layout_of<X>;
    constexpr bool input_fits = floating_element<element_of<X>> && std::same_as<mesh_of<X>, Mesh> &&
                                placed.ndim() == 3 && placed.used_axes() == placed[0].set();
    static_assert(input_fits,
                  "moe::layer: the input must be floating-point [G, S, M] on the layer's mesh, with only G split and "
                  "nothing partial; cast or shard it");
    if constexpr (input_fits) {
      constexpr bool routes = moe::router<Router, detail::logits_for<X>, X>;
      constexpr bool computes = expert<Experts, detail::tokens_for<X, Axis>>;
      constexpr bool shares = !has_shared || shared_expert<Shared, X>;
      static_assert(routes,
                    "moe::layer: the router is not a moe::router; give it a const operator()(logits, inputs) that "
                    "returns a routing, as moe::assign_slots does");
      static_assert(computes,
                    "moe::layer: the experts are not a moe::expert; give them a const operator()(tokens) that returns "
                    "tokens of the same element type");
      static_assert(shares,
                    "moe::layer: the shared experts are not a moe::shared_expert; give them a const operator()(x) that "
                    "returns the type of x, or split built-in ones by moe::shared");
      return routes && computes && shares;
    } else {
      return false;
    }
  }

  template <class X, class Logits>
  [[nodiscard]] auto route(const X& x, const router_inputs<Logits>& inputs) const {
    if constexpr (detail::routes<Router, Logits, X>) {
      return router(logits_of(x, inputs.key), inputs, x);
    } else {
      return router(logits_of(x, inputs.key), inputs);
    }
  }

  template <class X>
  [[nodiscard]] detail::logits_for<X> logits_of(const X& x, [[maybe_unused]] std::optional<random::key> key) const {
    using F = accumulator_t<element_of<X>>;
    const auto times_matrix = [&]<class In>(const In& in) {
      using namespace detail;
      return access::make<logits_for<X>>(
          router_logits(access::get("moe::layer", in), access::get("moe::layer", cast<element_of<In>>(gate))));
    };
    if constexpr (requires { double{router.jitter}; }) {
      if (!(router.jitter >= 0 && router.jitter <= 1)) {
        detail::fail(error_kind::invalid_argument, "moe::layer: the jitter is ", router.jitter,
                     ", but must be from 0 to 1");
      }
      if (key && router.jitter != 0) {
        const auto draws = random::uniform<F, spec_of<X>>(x.mesh(), x.shape(), random::fold_in(*key, 0));
        return times_matrix(cast<F>(x) * (draws * (2 * router.jitter) + (1 - router.jitter)));
      }
    }
    return times_matrix(cast<std::conditional_t<std::same_as<element_of<X>, T>, T, F>>(x));
  }
};

}  // namespace moe

}  // namespace gshard
