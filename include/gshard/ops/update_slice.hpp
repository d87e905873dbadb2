#pragma once

#include <cstdint>

#include "gshard/ops/operators.hpp"
#include "gshard/ops/slice.hpp"

namespace gshard {

namespace detail {

/// Where an update goes: at one start, or at those in an array over the leading dimensions.
struct update_place {
  int dim;
  index_t start;
  array starts;

  /// With a start for each row, every shard along `dim` may need any part of the update.
  [[nodiscard]] layout update_layout(const layout& target) const;

  void move(const array& target, const array& update, bool reads_target) const;
};

variable update_variable(variable& target, const variable& update, const update_place& place);

template <class X, class Update>
constexpr auto check_update() {
  constexpr bool fits = same_mesh<X, Update> && same_element<X, Update> && X::ndim == Update::ndim &&
                        layout_of<X>.partial == layout_of<Update>.partial && layout_of<X>.refines(layout_of<Update>);
  static_assert(
      fits,
      "update_slice: the update must have the tensor's type, and be split as it is or less; use cast or shard_like");
  return fits;
}

/// Whether each of an index tensor's dimensions is split as the same one of a tensor, or less.
constexpr bool leads(const layout& indices, const layout& placed) {
  for (int d = 0; d < indices.ndim(); ++d) {
    if (d >= placed.ndim() || !placed[d].starts_with(indices[d])) return false;
  }
  return indices.partial == 0;
}

}  // namespace detail

/// The tensor with `update` in place of the elements from `start` along `Dim`. Given the only handle, it works in
/// place.
template <int Dim, tensor X, tensor Update>
[[nodiscard]] X update_slice(X x, const Update& update, std::int64_t start) {
  using namespace detail;
  check_update<X, Update>();
  return access::make<X>(update_variable(access::held_by("update_slice", x), access::get("update_slice", update),
                                         {dim_index<X, Dim>, start, {}}));
}

/// The same with a start for each row: `positions` has some or none of the dimensions before `Dim`, such as the batch
/// of a cache [B, T, H, D]. The update's `Dim` must be whole. An update that would not fit throws.
template <int Dim, tensor X, tensor Update, tensor Positions>
[[nodiscard]] X update_slice(X x, const Update& update, const Positions& positions) {
  using namespace detail;
  constexpr int dim = dim_index<X, Dim>;
  check_update<X, Update>();
  static_assert(layout_of<Update>[dim].empty(),
                "update_slice: positions in a tensor need the update's Dim whole; all_gather it, or pass one start");
  constexpr bool fits = same_mesh<X, Positions> && integer_element<element_of<Positions>> &&
                        layout_of<Positions>.ndim() <= dim && leads(layout_of<Positions>, layout_of<X>);
  static_assert(fits,
                "update_slice: the positions must be integers over dimensions before Dim, split as those are or less; "
                "cast or shard them");
  if constexpr (fits) {
    x = access::make<X>(update_variable(access::held_by("update_slice", x), access::get("update_slice", update),
                                        {dim, 0, access::get("update_slice", cast<index_t>(positions))}));
  }
  return x;
}

}  // namespace gshard
