#pragma once

// Weights that live on one stage of a pipeline, though their types are not split along its axis.

#include <type_traits>

#include "gshard/core/leaves.hpp"

namespace gshard {

namespace detail {

/// The number of an axis in a mesh.
template <class Mesh, class Axis>
constexpr int stage_axis() {
  static_assert(mesh_axis<Axis>, "a pipeline's stages lie along one axis of the mesh; name that axis alone");
  return spec_layout<Mesh, spec<Axis>>[0].back();
}

void keep_leaves_on_stage(const leaves& tree, stage_mark stage);

/// Gives it that mark, and drops its values if they belong to another stage.
void put_on_stage(variable& x, stage_mark stage);

/// A collective along the stages. Each rank gets its shard in the layout `to`, which is x's or splits that further.
array from_stage(const char* operation, const variable& x, const layout& to);

void gather_leaves_from_stages(const leaves& tree);

/// A collective along the stages, if any of the tree is kept on one. Else they could sum different weights' gradients.
void check_stages_agree(const leaves& tree);

}  // namespace detail

/// Keeps a tree's tensors only on the ranks whose index along `Axis` is `stage`. Elsewhere they have a shape but no
/// values, and reading one throws. The mark stays through `load`, `tree_map` and an optimizer, but not through an
/// assignment. It passes to gradients. A checkpoint holds all of them whole, and so loads on any mesh. Call it before
/// `load`, so that no rank reads more than its own, and before making the optimizer.
template <class Axis, class Tree>
void keep_on_stage(Tree& tree, int stage) {
  using namespace detail;
  static_assert(!std::is_const_v<Tree>, "keep_on_stage: the tree is const; give it one that can change");
  using mesh_type = decltype(first_mesh(find_tensor_types<Tree>()));
  keep_leaves_on_stage(leaves_of("keep_on_stage", tree), {stage_axis<mesh_type, Axis>(), stage});
}

/// False if the tensor is kept on another stage.
template <tensor X>
[[nodiscard]] bool is_on_this_stage(const X& x) {
  return detail::access::outline_of("is_on_this_stage", x).absent != detail::absence::other_stage;
}

/// A collective that undoes `keep_on_stage`: every stage gets all of the tree's tensors.
template <class Tree>
void gather_from_stages(Tree& tree) {
  static_assert(!std::is_const_v<Tree>, "gather_from_stages: the tree is const; give it one that can change");
  detail::gather_leaves_from_stages(detail::leaves_of("gather_from_stages", tree));
}

}  // namespace gshard
