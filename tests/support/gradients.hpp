#pragma once

#include <array>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "support/reference.hpp"

namespace test {

template <class... Splits>
using on_ab = gs::sharded_tensor<double, plane, spec<Splits...>>;

/// Distinct values in (low, high), so that none is at a tie or a kink.
dense smooth(const position& shape, unsigned seed, double low = -1, double high = 1);

using untyped_function = std::function<gs::detail::variable(std::span<const gs::detail::variable>)>;

void check_untyped_gradients(const char* name, std::span<const dense> inputs,
                             std::span<const gs::detail::layout> layouts, const untyped_function& f);

template <class... Specs, class F, std::size_t... I>
untyped_function without_types(const F& f, std::index_sequence<I...> /*inputs*/) {
  using gs::detail::access;
  return [f](std::span<const gs::detail::variable> inputs) {
    return access::get("test", f(access::make<gs::sharded_tensor<double, plane, Specs>>(inputs[I])...));
  };
}

/// For a random weighted sum of f(inputs...), requires the one-rank gradients to match finite differences, and the
/// value and gradients on every plane to match those.
template <class... Specs, class F>
void check_gradients(const char* name, const std::array<dense, sizeof...(Specs)>& inputs, const F& f) {
  check_untyped_gradients(name, inputs, std::array{gs::detail::spec_layout<plane, Specs>...},
                          without_types<Specs...>(f, std::index_sequence_for<Specs...>{}));
}

}  // namespace test
