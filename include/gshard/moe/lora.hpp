#pragma once

// Experts with an adapter each.

#include <utility>

#include "gshard/moe/blocks.hpp"
#include "gshard/moe/grouped_matmul.hpp"
#include "gshard/nn/lora.hpp"

namespace gshard {

namespace detail {

/// A weight and its factors, gathered into a layout for use.
template <layout Placed, class W>
auto adaptable_in(const nn::adaptable<W>& w) {
  using weight = tensor_for<element_of<W>, mesh_of<W>, Placed>;
  nn::adaptable<weight> moved{shard<spec_of<weight>>(w.weight)};
  if (w.lora) {
    moved.lora = {shard<spec_of<decltype(moved.lora->a)>>(w.lora->a),
                  shard<spec_of<decltype(moved.lora->b)>>(w.lora->b), w.lora->scale};
  }
  return moved;
}

}  // namespace detail

namespace moe {

/// With each expert's own adapter.
template <dispatched X, tensor W>
[[nodiscard]] auto grouped_matmul(const X& x, const nn::adaptable<W>& w) {
  auto y = grouped_matmul(x, w.weight);
  if (w.lora) y = std::move(y) + grouped_matmul(grouped_matmul(x, w.lora->a) * w.lora->scale, w.lora->b);
  return y;
}

/// With adapters it is three such products, and keeps the hidden rows.
template <dispatched X, tensor Wi, tensor Wo>
[[nodiscard]] auto swiglu_block(X x, const nn::adaptable<Wi>& gate, const nn::adaptable<Wi>& wi,
                                const nn::adaptable<Wo>& wo) {
  if (!gate.lora && !wi.lora && !wo.lora) return swiglu_block(std::move(x), gate.weight, wi.weight, wo.weight);
  using layouts = detail::block_layouts<X, Wi, Wo>;
  auto gated = silu(grouped_matmul(x, detail::adaptable_in<layouts::in>(gate)));
  return grouped_matmul(std::move(gated) * grouped_matmul(x, detail::adaptable_in<layouts::in>(wi)),
                        detail::adaptable_in<layouts::out>(wo));
}

}  // namespace moe

}  // namespace gshard
