#pragma once

#include "gshard/ops/shard.hpp"
#include "gshard/ops/take.hpp"

namespace gshard::nn {

/// The rows of `table` [V, M] that `ids` name, as [..., M]; a negative id gives zeros, and one past the table
/// throws. A split vocabulary costs one all-reduce of the result. Along axes that also split the ids, the table is
/// gathered for use.
template <tensor Table, tensor Ids>
[[nodiscard]] auto embed(const Table& table, const Ids& ids) {
  using namespace detail;
  static_assert(Table::ndim == 2, "nn::embed: the table must be [V, M]; use take for other shapes");
  constexpr layout for_use = layout_of<Table>.without(layout_of<Ids>.split_axes());
  auto rows = take_entries<0>("nn::embed", shard<spec_for<mesh_of<Table>, for_use>>(table), ids, negative_index::none);
  return relaid<layout_of<decltype(rows)>.summed()>("nn::embed", rows);
}

}  // namespace gshard::nn
