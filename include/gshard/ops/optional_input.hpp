#pragma once

#include <optional>

#include "gshard/ops/shard.hpp"

namespace gshard::detail {

/// Whether a local slice of one tensor type gives another's layout.
template <class From, class To>
inline constexpr bool slices_to = layout_of<From>.ndim() == layout_of<To>.ndim() && layout_of<From>.partial == 0 &&
                                  layout_of<To>.refines(layout_of<From>);

/// An optional tensor that may also be given in a coarser layout, such as replicated, and is then sliced.
template <tensor Tensor>
struct optional_input : std::optional<Tensor> {
  optional_input() = default;
  optional_input(std::nullopt_t /*none*/) {}

  template <tensor X>
  optional_input(const X& x) {
    constexpr bool fits = same_mesh<Tensor, X> && same_element<Tensor, X> && slices_to<X, Tensor>;
    static_assert(
        fits,
        "padding or bias: padding and masks must be bool [batch, ...], split as the batch is or less, a router's bias "
        "a replicated [E] of the gates' type, and attention's [H, queries, keys] of at least float; cast or shard it");
    if constexpr (fits) this->emplace(shard<spec_of<Tensor>>(x));
  }
};

}  // namespace gshard::detail
