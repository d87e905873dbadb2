#pragma once

#include "gshard/backend/packed_form.hpp"
#include "gshard/backend/view.hpp"
#include "gshard/sharding/equation.hpp"

namespace gshard::detail {

/// A view with a distinct label on each dimension.
struct factor {
  labels names;
  view data;
  buffer owner;             // set if the view is of a temporary
  packed_form packed = {};  // NOLINT(readability-redundant-member-init): so that a caller may leave it out

  [[nodiscard]] index_t stride_of(char label) const {
    return names.contains(label) ? data.strides[names.find(label)] : 0;
  }
};

}  // namespace gshard::detail
