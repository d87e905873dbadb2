#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/any_mesh.hpp"

namespace common {

/// A collective: rank 0 writes to standard output, where a pager may keep it waiting.
void print(const any_mesh& mesh, const std::string& text);

using line_taker = std::function<void(const std::vector<std::string>& lines, bool are_last)>;

/// A collective. Rank 0 reads standard input, and every rank takes the lines as they arrive. The lines before a faulty
/// one are taken, as the last, before it is refused.
void read_lines(const any_mesh& mesh, std::size_t longest_line, const line_taker& take);

using line_answerer = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

/// The same for sentences, with a line printed for each.
void answer_lines(const any_mesh& mesh, const line_answerer& answers);

}  // namespace common
