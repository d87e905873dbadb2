#pragma once

#include <array>
#include <concepts>
#include <ostream>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gshard/base/fixed_string.hpp"
#include "gshard/sharding/layout.hpp"

namespace gshard {

// The hidden parts of public types live here, so that argument-dependent lookup never offers users our helpers.
namespace detail::tag {

struct axis_base {};

template <class... Axes>
struct nested {};

template <class Spec, class... Axes>
struct partial_spec {};

}  // namespace detail::tag

/// Declares a mesh axis: `struct data : axis<"data"> {};`.
template <detail::fixed_string Name>
struct axis : detail::tag::axis_base {
  static constexpr std::string_view name = Name.view();
};

template <class A>
concept mesh_axis = std::derived_from<A, detail::tag::axis_base>;

/// A dimension that no axis splits.
struct whole {};

/// One entry per dimension: `whole`, an axis or `axes<...>`. Mesh axes that it does not name replicate the tensor.
template <class... Splits>
struct spec {};

namespace detail {

template <class... Types>
struct type_list {};

/// T, once for each member of a pack.
template <class T, class Member>
using repeated = std::conditional_t<true, T, Member>;

using tag::nested;
using tag::partial_spec;

// Lists join with +, which only ever appears inside decltype.
template <class... A, class... B>
type_list<A..., B...> operator+(type_list<A...>, type_list<B...>);

template <class Split>
struct split_parts {
  using type = type_list<Split>;
};
template <>
struct split_parts<whole> {
  using type = type_list<>;
};
template <class... Axes>
struct split_parts<nested<Axes...>> {
  using type = type_list<Axes...>;
};

template <class... Splits>
using flattened = decltype((type_list<>{} + ... + typename split_parts<Splits>::type{}));

template <class List>
struct split_from;
template <>
struct split_from<type_list<>> {
  using type = whole;
};
template <class Axis>
struct split_from<type_list<Axis>> {
  using type = Axis;
};
template <class... Axes>
struct split_from<type_list<Axes...>> {
  using type = nested<Axes...>;
};

template <class Axis>
constexpr std::string_view axis_name() {
  if constexpr (mesh_axis<Axis>) {
    return Axis::name;
  } else {
    return "?";
  }
}

template <class... Axes>
constexpr std::size_t nth_by_name(std::size_t n) {
  const std::array<std::string_view, sizeof...(Axes)> names{axis_name<Axes>()...};
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::size_t before = 0;
    for (std::size_t j = 0; j < names.size(); ++j) {
      if (names[j] < names[i] || (names[j] == names[i] && j < i)) ++before;
    }
    if (before == n) return i;
  }
  return 0;
}

template <std::size_t I, class... Types>
using nth_type = std::tuple_element_t<I, std::tuple<Types...>>;

template <class Spec, class Axes, class Positions>
struct sorted_partial;
template <class Spec, class... Axes, std::size_t... I>
struct sorted_partial<Spec, type_list<Axes...>, std::index_sequence<I...>> {
  using type = partial_spec<Spec, nth_type<nth_by_name<Axes...>(I), Axes...>...>;
};

template <class Spec, class Axes>
struct partial_from {
  using type = Spec;
};
template <class Spec, class Axis, class... More>
struct partial_from<Spec, type_list<Axis, More...>>
    : sorted_partial<Spec, type_list<Axis, More...>, std::index_sequence_for<Axis, More...>> {};
template <class Spec, class... Inner, class Axis, class... More>
struct partial_from<partial_spec<Spec, Inner...>, type_list<Axis, More...>>
    : partial_from<Spec, type_list<Inner..., Axis, More...>> {};

}  // namespace detail

/// Splits a dimension by the first axis, then each piece by the next. `axes<A>` is `A`, and `axes<>` is `whole`.
template <class... Splits>
using axes = typename detail::split_from<detail::flattened<Splits...>>::type;

/// The ranks along `Axes` hold addends of the value. Their order does not matter, and `partial<Spec>` is `Spec`.
template <class Spec, class... Axes>
using partial = typename detail::partial_from<Spec, detail::flattened<Axes...>>::type;

namespace detail {

template <class... Axes>
std::string names_in(type_list<Axes...> /*axes*/) {
  return joined(std::array<std::string_view, sizeof...(Axes)>{axis_name<Axes>()...});
}

template <class Split>
std::string split_name() {
  if constexpr (std::same_as<Split, whole>) return "whole";
  return mesh_axis<Split> ? names_in(flattened<Split>{}) : text("axes<", names_in(flattened<Split>{}), '>');
}

namespace tag {

template <class Spec, class... Axes>
std::ostream& operator<<(std::ostream& out, partial_spec<Spec, Axes...> /*spec*/) {
  return out << "partial<" << Spec{} << ", " << names_in(type_list<Axes...>{}) << '>';
}

}  // namespace tag
}  // namespace detail

template <class... Splits>
std::ostream& operator<<(std::ostream& out, spec<Splits...> /*spec*/) {
  const std::array<std::string, sizeof...(Splits)> entries{detail::split_name<Splits>()...};
  return out << "spec<" << detail::joined(entries) << '>';
}

}  // namespace gshard
