#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/mesh.hpp"

namespace translate {

using line_translator = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

/// A collective. Rank 0 reads standard input, every rank translates what has arrived, and rank 0 prints a line for
/// each. The lines before a faulty one are printed before it is refused.
void translate_lines(const common::Mesh& mesh, const line_translator& translated);

}  // namespace translate
