#pragma once

// Specs to layouts and back. A mesh is anything whose `gshard_axes` is a type_list of its axes.

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "gshard/sharding/layout.hpp"
#include "gshard/sharding/spec.hpp"

namespace gshard::detail {

template <class Axis, class... Axes>
constexpr int position_in(type_list<Axes...> /*axes*/) {
  const std::array<bool, sizeof...(Axes)> same{std::same_as<Axis, Axes>...};
  for (std::size_t i = 0; i < same.size(); ++i) {
    if (same[i]) return static_cast<int>(i);
  }
  return -1;
}

/// The position of an axis in a mesh, or -1.
template <class Mesh, class Axis>
inline constexpr int axis_position = position_in<Axis>(typename Mesh::gshard_axes{});

template <class... Axes>
constexpr std::array<std::string_view, sizeof...(Axes)> axis_names_in(type_list<Axes...> /*axes*/) {
  return {axis_name<Axes>()...};
}

template <class Mesh>
inline constexpr auto names_of = axis_names_in(typename Mesh::gshard_axes{});

enum class spec_fault : std::uint8_t { none, not_a_spec, too_many_dims, not_an_axis, foreign_axis, repeated_axis };

/// Collects a spec's axes. It skips faulty ones, so that checks further on see a sound layout and stay quiet.
template <class Mesh>
struct spec_reader {
  layout placed;
  axis_set seen = 0;
  spec_fault fault = spec_fault::none;

  template <class Axis>
  constexpr void read_axis(axis_list& split) {
    const int position = axis_position<Mesh, Axis>;
    if (position < 0) {
      fault = mesh_axis<Axis> ? spec_fault::foreign_axis : spec_fault::not_an_axis;
    } else if (has(seen, position)) {
      fault = spec_fault::repeated_axis;
    } else {
      seen |= only(position);
      split.push_back(position);
    }
  }

  template <class... Axes>
  constexpr axis_list read_split(type_list<Axes...> /*axes*/) {
    axis_list split;
    (read_axis<Axes>(split), ...);
    return split;
  }

  template <class... Splits>
  constexpr void read(const spec<Splits...>* /*spec*/) {
    if constexpr (sizeof...(Splits) > max_dims) {
      fault = spec_fault::too_many_dims;
    } else {
      (placed.splits.push_back(read_split(flattened<Splits>{})), ...);
    }
  }

  template <class Spec, class... Axes>
  constexpr void read(const partial_spec<Spec, Axes...>* /*spec*/) {
    read(static_cast<const Spec*>(nullptr));
    placed.partial = read_split(type_list<Axes...>{}).set();
  }

  constexpr void read(const void* /*spec*/) { fault = spec_fault::not_a_spec; }
};

template <class Mesh, class Spec>
constexpr spec_reader<Mesh> read_spec() {
  spec_reader<Mesh> reader;
  reader.read(static_cast<const Spec*>(nullptr));
  return reader;
}

// Checks live in functions here and elsewhere: Clang discards a class whose static_assert fails, and errors cascade.
template <class Mesh, class Spec>
constexpr auto checked_layout() {
  constexpr spec_reader<Mesh> reader = read_spec<Mesh, Spec>();
  static_assert(reader.fault != spec_fault::not_a_spec,
                "spec: this type is not a spec; write spec<...> with one entry per dimension, or partial<spec<...>, "
                "Axes...>");
  static_assert(reader.fault != spec_fault::too_many_dims, "spec: a tensor has at most 8 dimensions; merge some");
  static_assert(reader.fault != spec_fault::not_an_axis,
                "spec: an entry is not an axis; use whole, a type derived from axis<\"name\">, or axes<...>");
  static_assert(reader.fault != spec_fault::foreign_axis,
                "spec: an axis is not in the mesh; add it to mesh<...>, or name one that is there");
  static_assert(reader.fault != spec_fault::repeated_axis,
                "spec: an axis appears twice; use each axis once, partial axes included");
  return reader.placed;
}

template <class Mesh, class Spec>
inline constexpr layout spec_layout = checked_layout<Mesh, Spec>();

template <class Spec>
inline constexpr std::size_t spec_ndim = 0;
template <class... Splits>
inline constexpr std::size_t spec_ndim<spec<Splits...>> = sizeof...(Splits);
template <class Spec, class... Axes>
inline constexpr std::size_t spec_ndim<partial_spec<Spec, Axes...>> = spec_ndim<Spec>;

template <class MeshAxes, std::uint64_t Code, class Positions = std::make_integer_sequence<int, axis_list{Code}.size()>>
struct split_of_code;
template <class... Axes, std::uint64_t Code, int... I>
struct split_of_code<type_list<Axes...>, Code, std::integer_sequence<int, I...>> {
  using type = axes<nth_type<static_cast<std::size_t>(axis_list{Code}[I]), Axes...>...>;
};

template <class Mesh, std::uint64_t Code>
using split_for = typename split_of_code<typename Mesh::gshard_axes, Code>::type;

constexpr axis_list in_mesh_order(axis_set axes) {
  axis_list list;
  for (int axis = 0; axis < max_axes; ++axis) {
    if (has(axes, axis)) list.push_back(axis);
  }
  return list;
}

template <class Mesh, std::uint64_t Partial, std::uint64_t... Splits>
struct spec_of_codes {
  using type = partial<spec<split_for<Mesh, Splits>...>, split_for<Mesh, Partial>>;
};

template <class Mesh, auto Placed>
struct spec_of_layout {
  static constexpr layout placed = Placed;

  template <int... D>
  static spec_of_codes<Mesh, in_mesh_order(placed.partial).code, placed[D].code...> codes(
      std::integer_sequence<int, D...>);

  using type = typename decltype(codes(std::make_integer_sequence<int, placed.ndim()>{}))::type;
};

// Aliases take their layout as `auto`, because GCC 12 crashes on one of class type.
template <class Mesh, auto Placed>
using spec_for = typename spec_of_layout<Mesh, Placed>::type;

}  // namespace gshard::detail
