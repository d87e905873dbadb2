#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "gshard/core/leaves.hpp"

namespace gshard {

namespace testing {

struct options {
  /// Every mesh with up to so many ranks is tried.
  int most_ranks = 4;
  /// Two elements may differ by `absolute`, plus `relative` times the largest finite magnitude in their tensor. The
  /// defaults follow the element type, and integers must be equal.
  std::optional<double> relative = std::nullopt;
  std::optional<double> absolute = std::nullopt;
  /// So many elements of each input, spread over it, are checked against finite differences.
  std::int64_t most_elements = 64;
};

}  // namespace testing

namespace detail {

/// Is shown a tree while that exists.
using tree_visitor = function_ref<void(const leaves&)>;

/// Is shown a function's inputs, and a way to call it on whatever they then hold.
using problem_visitor = function_ref<void(const leaves&, function_ref<void(tree_visitor)>)>;

void check_on_meshes(axis_names names, const testing::options& how,
                     function_ref<void(const context_ptr&, tree_visitor)> body);

void check_gradients_on_meshes(axis_names names, const testing::options& how,
                               function_ref<void(const context_ptr&, problem_visitor)> set_up);

}  // namespace detail

namespace testing {

/// Calls body(mesh), which returns a tree, on one rank and then on every small mesh of this type, as threads. Throws an
/// error of the kind `check_failed` that names the mesh, the rank and the element, unless every rank of every mesh
/// gets the one rank's values. Sizes that the numbers of ranks do not divide find the most.
template <class Mesh, class Body>
void check_meshes(const Body& body, const options& how = {}) {
  using namespace detail;
  check_on_meshes(names_of<Mesh>, how, [&](const context_ptr& ranks, tree_visitor visit) {
    const auto results = body(access::make<const Mesh>(ranks));
    visit(leaves_of("check_meshes", results));
  });
}

/// make_inputs(mesh) returns a tree of floats or doubles, and f(inputs) another tree. The gradient of a random weighted
/// sum of the results must match finite differences on one rank. Then the results and the gradients are checked as in
/// `check_meshes`. Doubles give the sharper test.
template <class Mesh, class MakeInputs, class F>
void check_gradients(const MakeInputs& make_inputs, const F& f, const options& how = {}) {
  using namespace detail;
  check_gradients_on_meshes(names_of<Mesh>, how, [&](const context_ptr& ranks, problem_visitor visit) {
    auto inputs = make_inputs(access::make<const Mesh>(ranks));
    visit(leaves_of("check_gradients", inputs), [&](tree_visitor see) {
      const auto results = f(std::as_const(inputs));
      see(leaves_of("check_gradients", results));
    });
  });
}

}  // namespace testing

}  // namespace gshard
