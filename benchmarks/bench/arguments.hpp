#pragma once

// The command line's small languages for sizes, meshes and shardings.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "job.hpp"

namespace bench {

using size_table = std::map<char, std::int64_t>;

/// "g=8,s=256".
size_table parse_sizes(std::string_view source);

/// "x=2,y=rest". The names point into `source`.
grid parse_mesh(std::string_view source);

/// "g:x,m:y+z,partial:w", or "whole", for a tensor with these labels. `what` names it in errors.
layout parse_sharding(std::string_view source, const gs::detail::labels& term, const grid& mesh,
                      const std::string& what);

/// The reverse, for a layout that is not partial.
std::string write_sharding(const layout& placed, const gs::detail::labels& term, const grid& mesh);

}  // namespace bench
