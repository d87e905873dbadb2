#pragma once

// Overloads for tokens that only say why they do not compile, which a missing one would take pages to hint at.

#include <cstdint>
#include <vector>

#include "gshard/moe/tokens.hpp"
#include "gshard/ops/create.hpp"

namespace gshard {

namespace detail {

template <class X>
auto refuse_tokens(const X& x) {
  check_rows<tensor<X>>();
  return x;
}

template <class X>
auto refuse_dimensions(const X& x) {
  static_assert(tensor<X>,
                "moe::tokens: they always have two dimensions, rows and features; use concat<1> or slice<1>, or "
                "combine first");
  return x;
}

template <int Dim, class X>
auto refuse_update(const X& x) {
  static_assert(!checked_dim<X, Dim>::in_range,
                "moe::tokens: their features are not updated in place; use slice<1> and concat<1>");
  return x;
}

}  // namespace detail

template <class Spec, moe::dispatched X>
auto reshape(const X& x, const detail::shape_for<Spec>& /*shape*/) {
  return detail::refuse_tokens(x);
}

template <int... Dims, moe::dispatched X>
auto transpose(const X& x) {
  return detail::refuse_tokens(x);
}

template <int Dim, moe::dispatched X, class Indices, class Updates>
auto scatter_add(const X& x, const Indices& /*indices*/, const Updates& /*updates*/) {
  return detail::refuse_update<Dim>(x);
}

template <int Dim, moe::dispatched X, class Update, class Start>
auto update_slice(const X& x, const Update& /*update*/, const Start& /*start*/) {
  return detail::refuse_update<Dim>(x);
}

template <int Dim, moe::dispatched X>
auto halo_exchange(const X& x, std::int64_t /*before*/, std::int64_t /*after*/) {
  return detail::refuse_tokens(x);
}

template <moe::dispatched X>
auto to_vector(const X& x) {
  detail::refuse_tokens(x);
  return std::vector<element_of<X>>();
}

template <int Dim, moe::dispatched X>
auto squeeze(const X& x) {
  return detail::refuse_dimensions(x);
}

template <int Dim, moe::dispatched X>
auto unsqueeze(const X& x) {
  return detail::refuse_dimensions(x);
}

template <int Dim, moe::dispatched X>
auto stack(const std::vector<X>& all) {
  return detail::refuse_dimensions(all.front());
}

template <int Dim, moe::dispatched X, class... More>
auto stack(const X& x, const More&... /*more*/) {
  return detail::refuse_dimensions(x);
}

namespace nn {

template <moe::dispatched X, class... More>
auto cross_entropy(const X& x, const More&... /*more*/) {
  return detail::refuse_tokens(x);
}

}  // namespace nn

}  // namespace gshard
