#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "gshard/ops/optional_input.hpp"

namespace gshard {

namespace detail {

struct attention_call {
  bool causal;
  array padding;  // optional
  std::optional<double> scale;
  array mask;  // optional
  std::optional<index_t> key_count;
  variable bias;  // optional
  std::vector<index_t> key_counts;
  std::optional<index_t> window;
};

template <class T>
variable run_attention(const variable& q, const variable& k, const variable& v, const attention_call& options);

template <class Q, class K, class V>
constexpr auto check_attention() {
  constexpr layout q = layout_of<Q>;
  constexpr layout k = layout_of<K>;
  constexpr bool types_fit = same_mesh<Q, K, V> && same_element<Q, K, V> && floating_element<element_of<Q>>;
  constexpr bool four_dims = q.ndim() == 4 && k.ndim() == 4;
  constexpr bool splits_fit =
      q.used_axes() == (q[0].set() | q[1].set() | q[2].set()) && k == layout_of<V> && k.partial == 0 && q.refines(k);
  static_assert(types_fit,
                "nn::attention: queries, keys and values need one mesh and one floating-point type; cast them");
  static_assert(four_dims, "nn::attention: queries, keys and values must be [B, T, H, D]; reshape them");
  static_assert(splits_fit || !four_dims || !types_fit,
                "nn::attention: only batch, positions and heads may be split, in the keys and values alike, and as in "
                "the queries or less; shard them");
  return types_fit && four_dims && splits_fit;
}

}  // namespace detail

namespace nn {

template <tensor Queries>
struct attention_options {
 private:
  template <class... Rest>
  using flags = detail::optional_input<sharded_tensor<
      bool, mesh_of<Queries>, spec<detail::split_for<mesh_of<Queries>, detail::layout_of<Queries>[0].code>, Rest...>>>;
  using heads = detail::split_for<mesh_of<Queries>, Queries::ndim == 4 ? detail::layout_of<Queries>[2].code : 0>;

 public:
  /// Each query sees the keys up to its own position. The queries are the last positions, if there are fewer of them.
  bool causal = false;
  /// [B, keys], true on keys that no query sees, whatever they hold. A query that sees none gives zeros.
  flags<whole> padding = std::nullopt;
  /// Multiplies the scores. The default is 1/√D.
  std::optional<double> scale = std::nullopt;
  /// [B, queries, keys], true where that query does not see that key.
  flags<whole, whole> mask = std::nullopt;
  /// Only the first so many keys exist, as in a cache that has room for more.
  std::optional<std::int64_t> key_count = std::nullopt;
  /// [H, queries, keys], at least float, added to the scaled scores. It has a gradient.
  detail::optional_input<
      sharded_tensor<accumulator_t<element_of<Queries>>, mesh_of<Queries>, spec<heads, whole, whole>>>
      bias = std::nullopt;
  /// The same as `key_count` for each sequence, whose queries are then its own last positions.
  std::vector<std::int64_t> key_counts = {};  // NOLINT(readability-redundant-member-init): so that it may be left out
  /// A sliding window: a query sees no key that is so many positions before its own, or more.
  std::optional<std::int64_t> window = std::nullopt;
};

/// softmax(q·k)·v for q [B, queries, H, D], and k and v [B, keys, G, D]. G divides H, and H / G neighbouring heads
/// share one of keys and values. Scores exist a tile at a time, and the backward pass makes them again, so memory is
/// linear in the length. If the positions are split, keys and values go round a ring, and under a causal mask they and
/// the queries are first dealt out so that all ranks work equally. Else nothing is communicated, unless G is split and
/// a shard of H is not whole groups: the queries and the result then each take one exchange.
template <tensor Q, tensor K, tensor V>
[[nodiscard]] Q attention(const Q& q, const K& k, const V& v,
                          const std::type_identity_t<attention_options<Q>>& options = {}) {
  using namespace detail;
  constexpr const char* operation = "nn::attention";
  check_attention<Q, K, V>();
  const auto if_given = [](const auto& input) { return input ? access::get("nn::attention", *input) : variable{}; };
  const attention_call call{options.causal,    if_given(options.padding), options.scale,      if_given(options.mask),
                            options.key_count, if_given(options.bias),    options.key_counts, options.window};
  return access::make<Q>(run_attention<floating_or_float<Q>>(access::get(operation, q), access::get(operation, k),
                                                             access::get(operation, v), call));
}

}  // namespace nn

}  // namespace gshard
