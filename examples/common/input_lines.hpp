#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/mesh.hpp"

namespace common {

using line_answerer = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

/// A collective. Rank 0 reads standard input, every rank answers what has arrived, and rank 0 prints a line for
/// each. The lines before a faulty one are printed before it is refused.
void answer_lines(const Mesh& mesh, const line_answerer& answers);

}  // namespace common
