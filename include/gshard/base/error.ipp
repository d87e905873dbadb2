#pragma once

#include <initializer_list>
#include <sstream>
#include <string>

#include "gshard/base/config.hpp"
#include "gshard/base/error.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::string concatenate(std::initializer_list<printable> parts) {
  std::ostringstream out;
  for (const printable& part : parts) part.print(out, part.value);
  return out.str();
}

GSHARD_DETAIL_INLINE void throw_error(error_kind kind, std::initializer_list<printable> parts) {
  throw error(kind, concatenate(parts));
}

}  // namespace gshard::detail
