#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "gshard/moe/slots.hpp"
#include "gshard/ops/optional_input.hpp"
#include "gshard/ops/random.hpp"
#include "gshard/ops/shard.hpp"
#include "gshard/ops/softmax.hpp"
#include "gshard/ops/sum.hpp"

namespace gshard {
namespace detail {

/// Finds an assignment in a dense [G, S, E, C] tensor.
struct dense_position {
  index_t k;
  index_t experts;
  index_t capacity;
  const index_t* choices;
  const index_t* slots;

  explicit dense_position(const slot_table& table)
      : k(table.k()),
        experts(table.router.experts),
        capacity(table.router.capacity),
        choices(table.router.choices.values<index_t>()),
        slots(table.slots.values<index_t>()) {}

  /// -1 if the token does not go.
  GSHARD_FUNCTION index_t operator()(index_t at) const {
    return slots[at] < 0 ? -1 : (at / k * experts + choices[at]) * capacity + slots[at];
  }
};

template <class T, class F>
struct dense_routing_kernel {
  dense_position position;
  const F* gates;  // null for a mask of ones
  T* out;

  GSHARD_FUNCTION void operator()(index_t at) const {
    if (position(at) >= 0) out[position(at)] = convert<T>(gates == nullptr ? F{1} : gates[at]);
  }
};

template <class T, class F>
struct sparse_gradient_kernel {
  dense_position position;
  const T* dense;
  F* gates;

  GSHARD_FUNCTION void operator()(index_t at) const {
    gates[at] = position(at) < 0 ? 0 : convert<F>(dense[position(at)]);
  }
};

template <class T, class F>
array dense_routing(const char* operation, const slot_table& table, bool weighted) {
  const operation_span span(table.slots, operation);
  array result = zero_filled(operation, table.slots.ranks, dtype_of<T>, table.slots.placed.with_last_dim({}),
                             {table.slots.shape[0], table.tokens(), table.router.experts, table.router.capacity});
  result.space().for_each(table.slots.local.size(), 1,
                          dense_routing_kernel<T, F>{dense_position(table),
                                                     weighted ? table.gates.values<F>() : nullptr, result.values<T>()});
  return result;
}

template <class T, class F>
variable dense_gates(const std::shared_ptr<const slot_table>& table) {
  static constexpr const char* operation = "combine_weights";
  const operation_span span(table->slots, operation);
  const value_id source = floating_element<T> ? source_of(table->gates) : value_id{};
  return recorded(dense_routing<T, F>(operation, *table, true), {source}, [table](pullback& back) {
    const array dense = back.take();
    const array gates = uninitialized_like(operation, table->gates, dtype_of<F>);
    gates.space().for_each(gates.local.size(), 1,
                           sparse_gradient_kernel<T, F>{dense_position(*table), dense.values<T>(), gates.values<F>()});
    back.give(0, gates);
  });
}

struct routing_access;

}  // namespace detail

namespace moe {

/// Where each token goes: a sparse list of K (expert, gate, slot) assignments per token. T is the logits' type, and
/// `Groups` the split of the G groups.
template <class T, class Mesh, class Groups>
class routing {
  template <class U, class... Whole>
  using per_group = sharded_tensor<U, Mesh, spec<Groups, Whole...>>;
  template <class U>
  using scalar = sharded_tensor<U, Mesh, spec<>>;

 public:
  /// Gates and losses are at least float.
  using gate_type = accumulator_t<T>;

  /// An empty routing, to assign to. Using it throws.
  routing() = default;

  /// [G, S, K]: the experts chosen, before capacity.
  [[nodiscard]] auto choices() const { return wrap<std::int64_t, whole, whole>(table().router.choices); }
  /// [G, S, K]: each choice's slot with its expert, or -1 where the token does not go.
  [[nodiscard]] auto slots() const { return wrap<std::int64_t, whole, whole>(table().slots); }
  /// [G, S, K], and 0 where the token does not go.
  [[nodiscard]] auto gates() const { return wrap<gate_type, whole, whole>(table().gates); }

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
  [[nodiscard]] scalar<gate_type> balance_loss() const {
    const auto padding = padding_mask();
    const auto per_expert = detail::access::make<per_group<bool, whole, whole>>(
        detail::with_unit_dim(detail::access::get("balance_loss", padding), 2));
    const auto mass = sum<1>(where(per_expert, 0, softmax<2>(cast<gate_type>(logits_))));
    const auto tokens = sum<1>(cast<gate_type>(!padding));
    const auto overlap = sum<1>(cast<gate_type>(sum<1>(wrap<std::int64_t, whole, whole>(table().firsts))) * mass);
    return sum(overlap / square(maximum(tokens, 1))) * balance_scale_ / maximum(sum(minimum(tokens, 1)), 1);
  }

  /// The mean over tokens of logsumexp(logits)², with padding left out.
  [[nodiscard]] scalar<gate_type> z_loss() const {
    return mean_over_tokens(square(logsumexp<2>(cast<gate_type>(logits_))));
  }

  /// The mean over tokens of the entropy of softmax(logits), in nats, with padding left out. It is ln E for a router
  /// with no preference, and 0 for one that is certain.
  [[nodiscard]] scalar<gate_type> entropy() const {
    const auto logs = log_softmax<2>(cast<gate_type>(logits_));
    return mean_over_tokens(-sum<2>(exp(logs) * where(isinf(logs), 0, logs)));
  }

  /// The share of tokens, padding aside, that reach no expert.
  [[nodiscard]] scalar<gate_type> unrouted_rate() const {
    return mean_over_tokens(cast<gate_type>(sum<2>(cast<gate_type>(slots() >= 0)) == 0));
  }

  /// The paper's dense [G, S, E, C] tensor of gates, built on each call.
  template <class U = T>
  [[nodiscard]] auto combine_weights() const {
    return wrap<U, whole, whole, whole>(detail::dense_gates<U, gate_type>(shared_table()));
  }

  /// The same with 1 for every gate.
  template <class U = T>
  [[nodiscard]] auto dispatch_mask() const {
    return wrap<U, whole, whole, whole>(detail::dense_routing<U, gate_type>("dispatch_mask", table(), false));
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

  [[nodiscard]] scalar<gate_type> mean_over_tokens(const per_group<gate_type, whole>& values) const {
    const auto padding = padding_mask();
    return sum(where(padding, 0, values)) / maximum(sum(cast<gate_type>(!padding)), 1);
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

/// Checks that an argument has the shape that the logits imply.
inline variable checked_against(const char* operation, const array& logits, const char* what, const variable& x,
                                const dims& shape) {
  check_same_mesh(operation, logits, x);
  if (x.shape != shape) {
    fail(error_kind::shape, operation, ": an input of ", logits.shape, " needs ", what, " of ", shape, ", not ",
         x.shape);
  }
  return x;
}

template <class Padding>
array checked_padding(const char* operation, const array& logits, const std::optional<Padding>& padding) {
  if (!padding) return {};
  return checked_against(operation, logits, "padding", access::get(operation, *padding),
                         {logits.shape[0], logits.shape[1]});
}

/// Zeroes the padding's rows of x [G, S, ...], so that a NaN there reaches no gradient. `padding` may have no mesh.
template <class X>
X without_padding(const X& x, const array& padding) {
  if (!padding.ranks) return x;
  return where(access::make<tensor_for<bool, mesh_of<X>, layout_of<X>>>(with_unit_dim(padding, 2)), 0, x);
}

}  // namespace detail

namespace moe {

/// A router's second argument.
template <tensor Logits>
struct router_inputs {
 private:
  using gate_type = typename detail::routing_for<Logits>::gate_type;
  using groups = detail::split_for<mesh_of<Logits>, detail::layout_of<Logits>[0].code>;

 public:
  /// Without a key, routing is deterministic, as in evaluation.
  std::optional<random::key> key = std::nullopt;
  /// [G, S], true on padding, which takes no slot and is left out of the losses.
  detail::optional_input<sharded_tensor<bool, mesh_of<Logits>, spec<groups, whole>>> padding = std::nullopt;
  /// [E], added to the scores that choose the experts, but not to the gates.
  detail::optional_input<sharded_tensor<gate_type, mesh_of<Logits>, spec<whole>>> bias = std::nullopt;
};

}  // namespace moe
}  // namespace gshard
