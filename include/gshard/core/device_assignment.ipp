#pragma once

#include <string_view>

#include "gshard/base/config.hpp"
#include "gshard/core/device_assignment.hpp"

namespace gshard {

GSHARD_DETAIL_INLINE void device_assignment::operator()(detail::grid& mesh) const {
  detail::axis_list inner;
  for (const std::string_view name : inner_) {
    const int axis = mesh.names.find(name);
    if (axis < 0 || detail::has(inner.set(), axis)) {
      detail::fail(error_kind::mesh, "mesh: the device assignment's axis ", name, " is repeated, or not in the mesh");
    }
    inner.push_back(axis);
  }
  mesh.assign(order_(mesh, inner), inner);
}

}  // namespace gshard
