#pragma once

#include <span>
#include <string>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/sharding/plan.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::vector<std::string> describe(std::span<const step> steps, axis_names names) {
  std::vector<std::string> lines;
  for (const step& move : steps) {
    if (move.local) continue;
    lines.push_back(text(name_of(move.kind), " over ", describe_axes(move.axes, names), " of ",
                         move.operand == the_result ? "the result" : text("operand ", move.operand), ": ",
                         describe(move.from, names), " -> ", describe(move.to, names)));
  }
  return lines;
}

}  // namespace gshard::detail
