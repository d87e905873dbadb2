#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "gshard/core/handle.hpp"
#include "gshard/core/local_view.hpp"

namespace gshard {

namespace detail {

template <class T, bool Partial>
constexpr auto check_elements() {
  static_cast<void>(dtype_of<T>);  // refuses a type that is no element
  static_assert(!Partial || !std::same_as<T, bool>,
                "sharded_tensor: bool values cannot be partial; cast to a number first");
  return true;
}

}  // namespace detail

/// A cheap, shared handle on one rank's shard. No operation changes what another handle sees, but one that is given
/// the only handle, with std::move, may reuse its memory.
template <class T, class Mesh, class Spec>
class sharded_tensor : public detail::handle {
  static_assert(detail::check_elements<T, detail::spec_layout<Mesh, Spec>.partial != 0>());

 public:
  using value_type = T;
  using mesh_type = Mesh;
  using spec_type = Spec;
  static constexpr std::size_t ndim = detail::spec_ndim<Spec>;

  /// An empty handle, to assign to. Using it throws.
  sharded_tensor() = default;

  [[nodiscard]] gshard::shape<ndim> shape() const { return detail::to_shape<ndim>(outline("shape").shape); }
  [[nodiscard]] gshard::shape<ndim> local_shape() const { return local().shape(); }
  [[nodiscard]] std::int64_t size() const { return detail::product(outline("size").shape); }
  [[nodiscard]] Mesh mesh() const { return detail::access::make<Mesh>(outline("mesh").ranks); }

  /// This rank's shard, or its addend if the tensor is partial.
  [[nodiscard]] local_view<const T, ndim> local() const& {
    const detail::array& data = get("local");
    return {data.template readable<T>(), detail::to_range<ndim>(data.local)};
  }

  /// It does not compile for a temporary, which the view would outlive.
  template <bool Named = false>
  [[nodiscard]] local_view<const T, ndim> local() const&& {
    static_assert(Named, "local: the tensor is a temporary, so the view would dangle; give the tensor a name");
    return local();
  }

 private:
  friend struct detail::access;

  explicit sharded_tensor(detail::variable data) : handle(std::move(data)) {}
};

namespace detail {

template <class X>
inline constexpr bool is_tensor = false;
template <class T, class Mesh, class Spec>
inline constexpr bool is_tensor<sharded_tensor<T, Mesh, Spec>> = true;

}  // namespace detail

template <class X>
concept tensor = detail::is_tensor<std::remove_cvref_t<X>>;

template <class X>
using spec_of = typename std::remove_cvref_t<X>::spec_type;
template <class X>
using element_of = typename std::remove_cvref_t<X>::value_type;
template <class X>
using mesh_of = typename std::remove_cvref_t<X>::mesh_type;

namespace detail {

template <class X>
inline constexpr layout layout_of = spec_layout<mesh_of<X>, spec_of<X>>;

template <class T, class Mesh, auto Placed>
using tensor_for = sharded_tensor<T, Mesh, spec_for<Mesh, Placed>>;

template <class X, class... Others>
inline constexpr bool same_mesh = (std::same_as<mesh_of<X>, mesh_of<Others>> && ...);

template <class X, class... Others>
inline constexpr bool same_element = (std::same_as<element_of<X>, element_of<Others>> && ...);

/// The element type, or a stand-in once one that is not floating-point has been reported.
template <class X>
using floating_or_float = std::conditional_t<floating_element<element_of<X>>, element_of<X>, float>;

/// For an operation that may be given moe::tokens.
template <bool KeepsRowsApart>
constexpr auto check_rows() {
  static_assert(KeepsRowsApart,
                "moe::tokens: the operation would mix rows, whose number and order depend on the routing and the mesh; "
                "work along the features, which are dimension 1, or combine first");
  return KeepsRowsApart;
}

/// One of so many dimensions, counted from the end if negative. One out of range reads as 0, once it has been reported.
template <int Count, int Dim>
struct checked_dim_of {
  static constexpr bool in_range = Dim >= -Count && Dim < Count;
  static_assert(in_range, "dimension: the tensor has no such dimension; count from 0, or from -1 for the last");
  static constexpr int value = in_range ? (Dim + Count) % std::max(Count, 1) : 0;
};

/// A dimension for an operation to work along. Of tokens, only the features will do.
template <class X, int Dim>
struct checked_dim {
  using given = checked_dim_of<layout_of<X>.ndim(), Dim>;
  static constexpr bool in_range = check_rows<tensor<X> || !given::in_range || given::value == 1>() && given::in_range;
  static constexpr int value = in_range || tensor<X> ? given::value : 1;
};

template <class X, int Dim>
inline constexpr int dim_index = checked_dim<X, Dim>::value;

}  // namespace detail

/// A tensor whose ranks hold addends of its value.
template <class X>
concept partial_tensor = tensor<X> && (detail::layout_of<X>.partial != 0);

/// A tensor that every rank holds whole.
template <class X>
concept replicated_tensor = tensor<X> && (detail::layout_of<X>.used_axes() == 0);

}  // namespace gshard
