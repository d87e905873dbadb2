#pragma once

#include <vector>

#include "translate/corpus.hpp"

namespace translate {

/// What the program learns when it is given no data: numbers below a million in words, from German and from French.
/// No number is there twice, and French has fewer.
std::vector<corpus> numbers_in_words();

}  // namespace translate
