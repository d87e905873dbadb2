#pragma once

// What lets one function take both tensors and moe::tokens, and give a result of the same kind.

#include <array>
#include <concepts>
#include <cstddef>
#include <tuple>
#include <utility>

#include "gshard/core/tensor.hpp"

namespace gshard::detail {

/// A tensor, or moe::tokens.
template <class X>
concept operand = std::derived_from<X, handle>;

template <class X>
concept operand_or_scalar = operand<X> || scalar<X>;

/// The operand that decides a result's mesh and kind: the first that is not a plain tensor, else the first tensor.
template <class... Xs>
constexpr std::size_t leader_position() {
  const std::array<int, sizeof...(Xs)> weights{(operand<Xs> ? 1 : 0) + (operand<Xs> && !tensor<Xs> ? 1 : 0)...};
  std::size_t best = 0;
  for (std::size_t i = 1; i < weights.size(); ++i) best = weights[i] > weights[best] ? i : best;
  return best;
}

template <class... Xs>
using leader = nth_type<leader_position<Xs...>(), Xs...>;

/// A kind of operand with another element type and spec, and what it can be combined with.
template <class X>
struct operand_kind {
  template <class T, class Spec>
  using rebind = sharded_tensor<T, mesh_of<X>, Spec>;

  template <class Other>
  static constexpr bool accepts = true;

  template <class Result>
  static Result like(const X& /*model*/, variable value) {
    return access::make<Result>(std::move(value));
  }
};

template <class X, class T, auto Placed>
using rebound = typename operand_kind<X>::template rebind<T, spec_for<mesh_of<X>, Placed>>;

/// A value as an X, which has the model's dispatch if it is tokens.
template <class X, class Model>
X made_like(const Model& model, variable value) {
  return operand_kind<Model>::template like<X>(model, std::move(value));
}

template <class... Xs>
const auto& leader_of(const Xs&... operands) {
  return std::get<leader_position<Xs...>()>(std::tie(operands...));
}

}  // namespace gshard::detail
