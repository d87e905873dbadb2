#pragma once

#include <string>

#include "gshard/io/impl/json_file.hpp"
#include "gshard/perf/topology.hpp"

namespace gshard::detail {

/// What is wrong with it, or nothing.
std::string fault_in(const topology& t);

/// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
template <class T>
std::string json_text(const T& value) {
  return json(value).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace gshard::detail
