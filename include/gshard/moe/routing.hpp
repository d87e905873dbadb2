#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "gshard/moe/dense_routing.hpp"
#include "gshard/ops/create.hpp"
#include "gshard/ops/math.hpp"
#include "gshard/ops/shard.hpp"
#include "gshard/ops/softmax.hpp"
#include "gshard/ops/sum.hpp"

namespace gshard {

namespace detail {

struct routing_access;

}  // namespace detail

namespace moe {

/// Where each token goes: a sparse list of K (expert, routing weight, slot) assignments per token. T is the logits'
/// type, and `Groups` the split of the G groups. Routing weights and losses are at least float.
template <class T, class Mesh, class Groups>
class routing {
  template <class U, class... Whole>
  using per_group = sharded_tensor<U, Mesh, spec<Groups, Whole...>>;
  template <class U>
  using scalar = sharded_tensor<U, Mesh, spec<>>;
  using weight_type = accumulator_t<T>;

 public:
  /// An empty routing, to assign to. Using it throws.
  routing() = default;

  /// [G, S, K]: the experts chosen, before capacity.
  [[nodiscard]] auto choices() const { return wrap<std::int64_t, whole, whole>(table().router.choices); }
  /// [G, S, K]: each choice's slot with its expert, or -1 where the token does not go.
  [[nodiscard]] auto slots() const { return wrap<std::int64_t, whole, whole>(table().slots); }
  /// [G, S, K]: the routing weights, which the GShard paper calls gates. They are 0 where the token does not go.
  [[nodiscard]] auto gates() const { return wrap<weight_type, whole, whole>(table().weights); }

  [[nodiscard]] std::int64_t experts() const { return table().router.experts; }
  /// Slots per expert per group.
  [[nodiscard]] std::int64_t capacity() const { return table().router.capacity; }

  /// [E]: the tokens that each expert gets. This, `dropped` and the losses all-reduce over the groups.
  [[nodiscard]] sharded_tensor<std::int64_t, Mesh, spec<whole>> loads() const {
    return replicate(sum<0, 1>(wrap<std::int64_t, whole, whole>(table().loads)));
  }

  /// The assignments lost to capacity.
  [[nodiscard]] scalar<std::int64_t> dropped() const { return sum(wrap<std::int64_t, whole>(table().dropped)); }

  /// E · Σ_e (share of first choices) · (mean probability), averaged over groups; 1 when load is uniform. Padding, and
  /// groups of nothing else, are left out.
  [[nodiscard]] scalar<weight_type> balance_loss() const {
    const auto padding = padding_mask();
    const auto per_expert = detail::access::make<per_group<bool, whole, whole>>(
        detail::with_unit_dim(detail::access::get("balance_loss", padding), 2));
    const auto mass = sum<1>(where(per_expert, 0, softmax<2>(cast<weight_type>(logits_))));
    const auto tokens = sum<1>(cast<weight_type>(!padding));
    const auto overlap = sum<1>(cast<weight_type>(sum<1>(wrap<std::int64_t, whole, whole>(table().firsts))) * mass);
    return sum(overlap / square(maximum(tokens, 1))) * balance_scale_ / maximum(sum(minimum(tokens, 1)), 1);
  }

  /// The mean over tokens of logsumexp(logits)², with padding left out.
  [[nodiscard]] scalar<weight_type> z_loss() const {
    return mean_over_tokens(square(logsumexp<2>(cast<weight_type>(logits_))));
  }

  /// The mean over tokens of the entropy of softmax(logits), in nats, with padding left out. It is ln E for a router
  /// with no preference, and 0 for one that is certain.
  [[nodiscard]] scalar<weight_type> entropy() const {
    const auto logs = log_softmax<2>(cast<weight_type>(logits_));
    return mean_over_tokens(-sum<2>(exp(logs) * where(isinf(logs), 0, logs)));
  }

  /// The share of tokens, padding aside, that reach no expert.
  [[nodiscard]] scalar<weight_type> unrouted_rate() const {
    return mean_over_tokens(cast<weight_type>(sum<2>(cast<weight_type>(slots() >= 0)) == 0));
  }

  /// The paper's dense [G, S, E, C] tensor of routing weights, built on each call.
  template <class U = T>
  [[nodiscard]] auto combine_weights() const {
    return wrap<U, whole, whole, whole>(detail::dense_weights<U, weight_type>(shared_table()));
  }

  /// The same with 1 for every routing weight.
  template <class U = T>
  [[nodiscard]] auto dispatch_mask() const {
    return wrap<U, whole, whole, whole>(detail::dense_routing<U, weight_type>("dispatch_mask", table(), false));
  }

 private:
  friend struct detail::routing_access;

  routing(std::shared_ptr<const detail::slot_table> table, per_group<T, whole, whole> logits, double balance_scale)
      : table_(std::move(table)), logits_(std::move(logits)), balance_scale_(balance_scale) {}

  [[nodiscard]] const std::shared_ptr<const detail::slot_table>& shared_table() const {
    if (!table_) {
      detail::fail(error_kind::invalid_argument, "moe::routing: it is empty; it was moved from or never assigned");
    }
    return table_;
  }
  [[nodiscard]] const detail::slot_table& table() const { return *shared_table(); }

  template <class U, class... Whole>
  static per_group<U, Whole...> wrap(const detail::variable& data) {
    return detail::access::make<per_group<U, Whole...>>(data);
  }

  [[nodiscard]] per_group<bool, whole> padding_mask() const {
    if (table().router.padding.ranks) return wrap<bool, whole>(table().router.padding);
    return zeros<bool, spec<Groups, whole>>(logits_.mesh(), {logits_.shape()[0], logits_.shape()[1]});
  }

  [[nodiscard]] scalar<weight_type> mean_over_tokens(const per_group<weight_type, whole>& values) const {
    const auto padding = padding_mask();
    return sum(where(padding, 0, values)) / maximum(sum(cast<weight_type>(!padding)), 1);
  }

  std::shared_ptr<const detail::slot_table> table_;
  per_group<T, whole, whole> logits_;
  double balance_scale_ = 0;
};

}  // namespace moe

namespace detail {

template <class Logits>
constexpr auto check_logits() {
  constexpr layout placed = layout_of<Logits>;
  constexpr bool floating = floating_element<element_of<Logits>>;
  constexpr bool three_dims = placed.ndim() == 3;
  constexpr bool whole_rows = placed.used_axes() == placed[0].set();

  static_assert(floating, "moe router: the logits are not floating-point; cast them");
  static_assert(three_dims, "moe router: the logits must be [G, S, E]; give them a dimension of groups");
  static_assert(whole_rows || !three_dims,
                "moe router: a group is routed on one rank, so only G may be split and nothing partial; shard the "
                "logits to spec<Axis, whole, whole>");
  return floating && three_dims && whole_rows;
}

/// The routing made from these logits. For faulty ones, a likely type, so that one message is all there is.
template <class Logits>
using routing_for = moe::routing<std::conditional_t<floating_element<element_of<Logits>>, element_of<Logits>, float>,
                                 mesh_of<Logits>, split_for<mesh_of<Logits>, layout_of<Logits>[0].code>>;

struct routing_access {
  template <class Logits>
  static routing_for<Logits> make(const char* operation, const router_choices& router, const Logits& logits,
                                  double balance_scale) {
    return {fill_slots<accumulator_t<element_of<Logits>>>(operation, router), logits, balance_scale};
  }

  template <class Routing>
  static std::shared_ptr<const slot_table> table_of(const Routing& route) {
    return route.shared_table();
  }
};

}  // namespace detail

}  // namespace gshard
