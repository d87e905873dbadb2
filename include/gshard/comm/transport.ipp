#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "gshard/comm/transport.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE call meeting(const char* name, const grid& mesh) {
  return {.name = name, .operation = "", .axes = mesh.all_axes(), .type = {}, .shape = {}, .arguments = 0};
}

GSHARD_DETAIL_INLINE std::string describe(const call& c, const grid& mesh) {
  if (*c.operation == '\0') return c.name;
  return text(c.name, " of ", name_of(c.type), c.shape, " over ", describe_axes(c.axes, mesh.names),
              std::string_view(c.name) == c.operation ? "" : text(" (in ", c.operation, ')'));
}

GSHARD_DETAIL_INLINE parcels parcels_of(parcels all, int member) {
  return std::ranges::equal_range(all, member, {}, &parcel::member);
}

}  // namespace gshard::detail
