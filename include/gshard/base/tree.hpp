#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/base/error.hpp"

/// Lists all of a struct's fields, which makes it a tree: `struct block { Wi wi; Wo wo; GSHARD_FIELDS(wi, wo) };`.
#define GSHARD_FIELDS(...)                                                   \
  [[nodiscard]] auto gshard_fields() { return std::tie(__VA_ARGS__); }       \
  [[nodiscard]] auto gshard_fields() const { return std::tie(__VA_ARGS__); } \
  static constexpr std::string_view gshard_field_names() { return #__VA_ARGS__; }

namespace gshard {

/// A part of a tree that is checkpointed, but neither differentiated nor optimised.
template <class Tree>
struct buffer {
  Tree value;
};

/// A part of a tree that earlier checkpoints lack. Loading one of those leaves zeros and empty strings in it.
template <class Tree>
struct zero_if_absent {
  Tree value;
};

/// A part of a tree whose frozen tensors are neither saved nor loaded, because they come from elsewhere.
template <class Tree>
struct without_frozen {
  Tree value;
};

namespace detail {

namespace tag {

class handle;

}  // namespace tag

template <class X, template <class...> class Template>
inline constexpr bool is_instance = false;
template <class... Args, template <class...> class Template>
inline constexpr bool is_instance<Template<Args...>, Template> = true;

template <class X>
concept tree_leaf = std::derived_from<X, tag::handle>;
template <class X>
concept tree_struct = requires { X::gshard_field_names(); };
template <class X>
// NOLINTNEXTLINE(modernize-type-traits): tuple_size_v would be a hard error for any other type
concept tree_list = is_instance<X, std::vector> || requires(X x) { x.fill(x[std::tuple_size<X>::value]); };
template <class X>
concept tree_tuple = is_instance<X, std::tuple> || is_instance<X, std::pair>;

template <class X>
concept tree_wrapper =
    is_instance<X, gshard::buffer> || is_instance<X, zero_if_absent> || is_instance<X, without_frozen>;

/// A type that cannot hold a tensor.
template <class X>
concept plain_value =
    std::is_trivially_copyable_v<X> || std::same_as<X, std::string> || requires { typename X::gshard_axes; };

/// Whether a copy of X would still refer to the original's values. A tree's type may hold itself, hence the depth.
template <class X, int Depth = 16>
constexpr bool borrows();

template <int Depth, template <class...> class Tuple, class... Members>
constexpr bool any_borrows(const Tuple<Members...>* /*tuple*/) {
  return (borrows<std::remove_cv_t<Members>, Depth>() || ...);
}

template <class... Fields>
std::tuple<Fields...>* fields_by_value(std::tuple<Fields&...>);

template <class X, int Depth>
constexpr bool borrows() {
  if constexpr (Depth == 0 || std::is_reference_v<X>) {
    return std::is_reference_v<X>;
  } else if constexpr (tree_struct<X>) {
    return !std::is_move_assignable_v<X> ||
           any_borrows<Depth - 1>(decltype(fields_by_value(std::declval<X&>().gshard_fields())){});
  } else if constexpr (tree_tuple<X> || tree_wrapper<X>) {
    return any_borrows<Depth - 1>(static_cast<X*>(nullptr));
  } else if constexpr (tree_list<X> || is_instance<X, std::optional> || is_instance<X, std::map>) {
    return borrows<typename X::value_type, Depth - 1>();
  } else if constexpr (std::is_pointer_v<X>) {
    return !std::is_function_v<std::remove_pointer_t<X>>;
  } else {
    return is_instance<X, std::reference_wrapper> || std::ranges::enable_borrowed_range<X>;
  }
}

struct any_field {
  template <class Field>
  operator Field() const;
};

template <class X, std::size_t... I>
constexpr bool takes_fields(std::index_sequence<I...> /*fields*/) {
  return std::is_aggregate_v<X> && requires { X{(void(I), any_field{})...}; };
}

/// The `index`-th of names separated by commas.
constexpr std::string_view nth_name(std::string_view names, std::size_t index) {
  for (; index > 0; --index) names.remove_prefix(names.find(',') + 1);
  names.remove_prefix(names.find_first_not_of(' '));
  return names.substr(0, names.find_first_of(" ,"));
}

/// Where a walk has got to.
struct tree_place {
  std::string path;
  bool in_buffer = false;
  bool may_be_absent = false;
  bool omits_frozen = false;

  [[nodiscard]] tree_place child(std::string_view name) const;
  [[nodiscard]] tree_place child(std::size_t index) const;

  void check_alike(bool alike) const;
};

/// Calls visit(place, x, others...) for each tensor and plain value of trees that have one structure.
template <class Visit, class Tree, class... Others>
void walk_tree(const tree_place& place, const Visit& visit, Tree& tree, Others&... others);

template <std::size_t I, class Visit, class Tree, class... Others>
void walk_member(const tree_place& place, const Visit& visit, Tree& tree, Others&... others) {
  if constexpr (tree_struct<Tree>) {
    walk_tree(place.child(nth_name(Tree::gshard_field_names(), I)), visit, std::get<I>(tree.gshard_fields()),
              std::get<I>(others.gshard_fields())...);
  } else {
    walk_tree(place.child(I), visit, std::get<I>(tree), std::get<I>(others)...);
  }
}

template <std::size_t... I, class... Args>
void walk_members(std::index_sequence<I...> /*members*/, [[maybe_unused]] Args&... arguments) {
  (walk_member<I>(arguments...), ...);
}

template <class Visit, class Tree, class... Others>
void walk_tree(const tree_place& place, const Visit& visit, Tree& tree, Others&... others) {
  using X = std::remove_const_t<Tree>;
  if constexpr (tree_struct<X>) {
    constexpr std::size_t count = std::tuple_size_v<decltype(tree.gshard_fields())>;
    static_assert(!takes_fields<X>(std::make_index_sequence<count + 1>{}),
                  "GSHARD_FIELDS: a field is not listed, so it would be neither trained nor saved; list every field");
    walk_members(std::make_index_sequence<count>{}, place, visit, tree, others...);
  } else if constexpr (tree_tuple<X>) {
    walk_members(std::make_index_sequence<std::tuple_size_v<X>>{}, place, visit, tree, others...);
  } else if constexpr (tree_wrapper<X>) {
    walk_tree(
        {place.path, place.in_buffer || is_instance<X, gshard::buffer>,
         place.may_be_absent || is_instance<X, zero_if_absent>, place.omits_frozen || is_instance<X, without_frozen>},
        visit, tree.value, others.value...);
  } else if constexpr (is_instance<X, std::optional>) {
    place.check_alike(((others.has_value() == tree.has_value()) && ...));
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the others have a value if the tree has
    if (tree) walk_tree(place, visit, *tree, *others...);
  } else if constexpr (tree_list<X>) {
    place.check_alike(((others.size() == tree.size()) && ...));
    for (std::size_t i = 0; i != tree.size(); ++i) walk_tree(place.child(i), visit, tree[i], others[i]...);
  } else if constexpr (is_instance<X, std::map>) {
    place.check_alike(((others.size() == tree.size()) && ...));
    for (auto& entry : tree) {
      place.check_alike((others.contains(entry.first) && ...));
      walk_tree(place.child(text(entry.first)), visit, entry.second, others.at(entry.first)...);
    }
  } else {
    static_assert(
        tree_leaf<X> || plain_value<X>,
        "tree: a part is neither a tensor, a container of trees nor a plain value; if it is a struct, list its "
        "fields with GSHARD_FIELDS");
    visit(place, tree, others...);
  }
}

}  // namespace detail

/// A tree is a tensor, or a struct, tuple, pair, array, vector, optional or map of trees. Numbers, strings and other
/// plain values may stand among them.
///
/// Calls f(path, tensor, others...) for each tensor outside a buffer, with those at the same place in the other trees.
/// `f` may rebind them. A path is a std::string such as "blocks.0.wi". It passes over a place where any tree has a
/// frozen weight's gradient. Throws if the trees' entries differ.
template <class F, class Tree, class... Others>
void tree_for_each(F&& f, Tree&& tree, Others&&... others) {
  const auto visit = [&]<class X>(const detail::tree_place& place, X& x, auto&... more) {
    if constexpr (detail::tree_leaf<X>) {
      if (!place.in_buffer && !(is_missing_gradient(x) || ... || is_missing_gradient(more))) f(place.path, x, more...);
    }
  };
  detail::walk_tree({}, visit, tree, others...);
}

/// The tree with each tensor replaced by f(path, tensor, others...), which must have the same type. Plain values and
/// buffers pass through, and what was frozen or kept on a stage stays so. If the tree is moved in, `f` can reuse its
/// memory.
template <class F, class Tree, class... Others>
[[nodiscard]] Tree tree_map_with_path(F&& f, Tree tree, const Others&... others) {
  static_assert(!detail::borrows<Tree>(),
                "tree_map: the tree has references, pointers or const fields; use std::tuple for std::tie, or "
                "tree_for_each to change it in place");
  const auto replace = [&]<class X>(const std::string& path, X& x, const auto&... more) {
    constexpr bool keeps_type = std::same_as<std::remove_cvref_t<decltype(f(path, std::move(x), more...))>, X>;
    static_assert(keeps_type, "tree_map: the function changes a tensor's type or spec; use cast or shard_like");
    if (is_on_other_stage(x)) return;
    const bool was_frozen = frozen_mark(x);
    const auto stage = stage_mark_of(x);
    if constexpr (keeps_type) x = f(path, std::move(x), more...);
    frozen_mark(x) = was_frozen;
    stage_mark_of(x) = stage;
  };
  tree_for_each(replace, tree, others...);
  return tree;
}

/// The same with f(tensor, others...).
template <class F, class Tree, class... Others>
[[nodiscard]] Tree tree_map(F&& f, Tree tree, const Others&... others) {
  return tree_map_with_path([&](const std::string& /*path*/, auto&& x,
                                const auto&... more) { return f(std::forward<decltype(x)>(x), more...); },
                            std::move(tree), others...);
}

}  // namespace gshard
