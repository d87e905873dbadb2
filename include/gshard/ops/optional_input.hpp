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
    constexpr bool type_fits = same_mesh<Tensor, X> && same_element<Tensor, X>;
    constexpr bool fits = type_fits && slices_to<X, Tensor>;
    static_assert(type_fits,
                  "padding, mask or bias: it has the wrong mesh or element type; cast padding and masks to bool, and a "
                  "bias to the scores' type, which is at least float");
    static_assert(fits || !type_fits,
                  "padding, mask or bias: it has the wrong dimensions, or a split that the input lacks; reshape or "
                  "replicate it");
    if constexpr (fits) this->emplace(shard<spec_of<Tensor>>(x));
  }
};

}  // namespace gshard::detail
