#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "gshard/base/config.hpp"
#include "gshard/base/tree.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE tree_place tree_place::child(std::string_view name) const {
  return {path.empty() ? std::string(name) : path + '.' + std::string(name), in_buffer, may_be_absent, omits_frozen};
}

GSHARD_DETAIL_INLINE tree_place tree_place::child(std::size_t index) const { return child(std::to_string(index)); }

GSHARD_DETAIL_INLINE void tree_place::check_alike(bool alike) const {
  if (!alike) fail(error_kind::shape, "tree_map: the trees have different entries at '", path, '\'');
}

}  // namespace gshard::detail
