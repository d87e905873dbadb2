#pragma once

// Products of tokens with weights that all experts share.

#include <array>
#include <concepts>
#include <cstddef>
#include <utility>

#include "gshard/moe/tokens.hpp"
#include "gshard/nn/feed_forward.hpp"
#include "gshard/ops/operation.hpp"

namespace gshard {

namespace detail {

template <fixed_string Equation, class Positions, class... Xs>
struct einsum_of_tokens;

template <fixed_string Equation, std::size_t... I, class... Xs>
struct einsum_of_tokens<Equation, std::index_sequence<I...>, Xs...> {
  static constexpr auto terms = [] {
    fixed_vector<labels, static_cast<int>(count_operands(Equation.view()))> parsed;
    parse_terms(inputs_of(Equation.view()), parsed);
    return parsed;
  }();
  static constexpr auto layouts = layouts_for<Xs...>(terms);
  using type = typed_einsum<Equation, inferred, tensor_for<element_of<Xs>, mesh_of<Xs>, layouts[I]>...>;
};

}  // namespace detail

/// `einsum` with tokens among its operands. Their rows' label must lead the output, and be in no tensor. With `Out`,
/// the result is then sharded to it.
template <detail::fixed_string Equation, class Out = detail::inferred, detail::operand... Operands>
  requires(moe::dispatched<Operands> || ...)
[[nodiscard]] auto einsum(const Operands&... operands) {
  using namespace detail;
  using given = einsum_of_tokens<Equation, std::index_sequence_for<Operands...>, Operands...>;
  using typed = typename given::type;
  using first = leader<Operands...>;
  constexpr auto& program = typed::program;
  constexpr bool keeps_rows =
      !typed::valid || keeps_rows_apart(program.terms, std::array{program.output}, ragged_inputs<Operands...>());
  if constexpr (check_einsum<typed>() && check_rows<keeps_rows>()) {
    std::array<variable, sizeof...(Operands)> values{access::weights("einsum", operands)...};
    drop_single_features("einsum", values, one_value_per_row(given::terms, ragged_inputs<Operands...>()));
    const operation_span span(values.front(), "einsum");
    auto product = made_like<rebound<first, element_of<first>, program.result>>(
        leader_of(operands...), einsum_variable(einsum_call(program), values));
    return shard<std::conditional_t<std::same_as<Out, inferred>, spec_of<decltype(product)>, Out>>(std::move(product));
  } else {
    return first{};
  }
}

namespace nn {

/// Tokens times one matrix [K, N], whatever their experts.
template <class Out = detail::inferred, moe::dispatched X, tensor W>
[[nodiscard]] auto linear(const X& x, const W& w) {
  using namespace detail;
  constexpr axis_set rows = row_axes<mesh_of<X>, typename X::groups_type, typename X::experts_type>;
  using for_use = spec_for<mesh_of<W>, layout_of<W>.without(rows)>;
  return einsum<"rk,kn->rn", Out>(x, as_factor<element_of<X>>(shard<for_use>(w)));
}

}  // namespace nn

}  // namespace gshard
