#pragma once

#include "gshard/io/checkpoint.hpp"

namespace gshard::detail {

inline constexpr const char* index_file_name = "gshard.index.json";

}  // namespace gshard::detail
