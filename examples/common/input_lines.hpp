#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/mesh.hpp"

namespace common {

/// A collective: rank 0 writes to standard output, where a pager may keep it waiting.
void print(const Mesh& mesh, const std::string& text);

using line_taker = std::function<void(const std::vector<std::string>& lines, bool are_last)>;

/// A collective. Rank 0 reads standard input, and every rank takes the lines as they arrive. The lines before a faulty
/// one are taken, as the last, before it is refused.
void read_lines(const Mesh& mesh, std::size_t longest_line, const line_taker& take);

using line_answerer = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

/// The same for sentences, with a line printed for each.
void answer_lines(const Mesh& mesh, const line_answerer& answers);

}  // namespace common
