#pragma once

// Weights in the form that products read fastest, and in fewer bits.

#include <concepts>
#include <optional>

#include "gshard/core/packed.hpp"
#include "gshard/core/tensor.hpp"

namespace gshard {

struct pack_options {
  packing format = packing::exact;
  /// For a matrix [N, K] whose last dimension is the one that is summed, as in a table of embeddings that is also the
  /// output's weight.
  bool transposed = false;
};

namespace detail {

variable packed_variable(const variable& w, const pack_options& options);

}  // namespace detail

/// A frozen weight [K, N] or [E, K, N] that only products can read: `nn::linear`, the blocks, `moe::grouped_matmul`, an
/// einsum of it and one other tensor, and `nn::embed` if it is transposed. Assign it over `w` to free the plain copy.
/// It does not communicate. A declared tensor stays so, and `load` then packs it as it is read. Throws if a split of K
/// would cut a quantised block.
template <tensor W>
[[nodiscard]] W packed(const W& w, const pack_options& options = {}) {
  using namespace detail;
  static_assert(floating_element<element_of<W>> && !std::same_as<element_of<W>, double> &&
                    (W::ndim == 2 || W::ndim == 3) && !partial_tensor<W>,
                "packed: the weight must be [K, N] or [E, K, N] of float, bfloat16 or float16, and not partial; cast "
                "or reshape it");
  W result = access::make<W>(packed_variable(access::outline_of("packed", w), options));
  frozen_mark(result) = true;
  return result;
}

/// The values of a packed tensor, rounded to its element type, as an ordinary one. Any other tensor keeps its values.
template <tensor W>
[[nodiscard]] W unpacked(const W& w) {
  using namespace detail;
  const variable& held = access::weights("unpacked", w);
  const operation_span span(held, "unpacked");
  return access::make<W>(variable(unpacked_array("unpacked", held), held.id));
}

/// Nothing if it is not packed.
template <tensor W>
[[nodiscard]] std::optional<packing> packing_of(const W& w) {
  const detail::packed_form form = detail::access::outline_of("packing_of", w).packed;
  return form ? std::optional(form.format) : std::nullopt;
}

}  // namespace gshard
