#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/sharding/layout.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::string describe_axes(axis_set axes, axis_names names) {
  std::vector<std::string_view> chosen;
  for (std::size_t axis = 0; axis < names.size(); ++axis) {
    if (has(axes, static_cast<int>(axis))) chosen.push_back(names[axis]);
  }
  return joined(chosen);
}

GSHARD_DETAIL_INLINE std::string describe(const layout& placed, axis_names names) {
  std::vector<std::string> entries;
  for (const axis_list split : placed.splits) {
    fixed_vector<std::string_view, max_axes> axes;
    for (int i = 0; i < split.size(); ++i) axes.push_back(names[static_cast<std::size_t>(split[i])]);
    if (axes.empty()) axes.push_back("whole");
    entries.push_back(axes.size() > 1 ? text("axes<", joined(axes), '>') : joined(axes));
  }
  const std::string splits = text("spec<", joined(entries), '>');
  return placed.partial == 0 ? splits : text("partial<", splits, ", ", describe_axes(placed.partial, names), '>');
}

}  // namespace gshard::detail
