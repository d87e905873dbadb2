#pragma once

#include <utility>
#include <vector>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/core/packed.hpp"
#include "gshard/core/stages.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void put_on_stage(variable& x, stage_mark stage) {
  x.stage = stage;
  if (!stage || x.ranks->mesh().coordinate(x.ranks->rank(), stage.axis) == stage.index) return;
  x.storage = nullptr;
  if (x.absent != absence::gradient_of_frozen) x.absent = absence::other_stage;
}

GSHARD_DETAIL_INLINE void keep_leaves_on_stage(const leaves& tree, stage_mark stage) {
  constexpr const char* operation = "keep_on_stage";
  if (tree.empty()) return;
  const grid& mesh = tree.front().value->ranks->mesh();
  const int stages = mesh.sizes[stage.axis];
  if (stage.index < 0 || stage.index >= stages) {
    fail(error_kind::invalid_argument, operation, ": the stage is ", stage.index, ", but the axis ",
         mesh.names[stage.axis], " has ", stages);
  }
  for (const leaf& part : tree) {
    if (has(part.value->placed.used_axes(), stage.axis)) {
      fail(error_kind::invalid_argument, operation, ": '", part.path, "' is split or partial along ",
           mesh.names[stage.axis], "; leave that axis out of its spec");
    }
    if (part.value->stage && part.value->stage != stage) {
      fail(error_kind::invalid_argument, operation, ": '", part.path, "' is on stage ", part.value->stage.index,
           " already; call gather_from_stages first");
    }
  }
  if (stages == 1) return;
  for (const leaf& part : tree) put_on_stage(*part.value, stage);
}

GSHARD_DETAIL_INLINE void check_stages_agree(const leaves& tree) {
  axis_set axes = 0;
  hasher all;
  for (const leaf& part : tree) {
    const variable& x = *part.value;
    axes |= x.stage ? only(x.stage.axis) : 0;
    all << x.stage.axis << x.stage.index << x.is_frozen << (x.packed ? 1 + static_cast<int>(x.packed.format) : 0);
    for (const index_t size : x.shape) all << size;
  }
  if (axes == 0) return;
  tree.front().value->ranks->agree(
      "the check that all stages know each tensor's stage, shape, packing and freezing (after assigning to one, call "
      "keep_on_stage again on every rank)",
      axes, all.value());
}

GSHARD_DETAIL_INLINE array from_stage(const char* operation, const variable& x, const layout& to) {
  const axis_set axes = only(x.stage.axis);
  const group& members = x.ranks->group_along(axes);
  const array result = uninitialized(operation, x.ranks, x.type, to, x.shape);
  call c = call_for(collective::exchange, operation, axes, x, to);
  c.arguments += static_cast<std::uint64_t>(x.stage.index);
  const parcel received{x.stage.index, result.data()};
  x.ranks->all_to_all(collective::exchange, c,
                      members.self == x.stage.index ? overlaps(x, members, result) : std::vector<parcel>{},
                      parcels(&received, received.data.size() > 0 ? 1 : 0));
  return result;
}

GSHARD_DETAIL_INLINE void gather_leaves_from_stages(const leaves& tree) {
  constexpr const char* operation = "gather_from_stages";
  check_stages_agree(tree);
  for (const leaf& part : tree) {
    variable& x = *part.value;
    if (!x.stage || x.absent == absence::gradient_of_frozen) continue;
    const operation_span span(x, operation);
    const bool is_here = x.absent != absence::other_stage;
    variable portable = portable_form(operation, is_here ? values_of(operation, part, true) : x, is_here);
    portable.stage = x.stage;
    const bool is_frozen = x.is_frozen;
    x = from_portable_form(operation, x, from_stage(operation, portable, portable.placed));
    x.is_frozen = is_frozen;
  }
}

}  // namespace gshard::detail
