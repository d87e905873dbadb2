#pragma once

#include <ostream>

#include "report.hpp"
#include "search.hpp"

namespace bench {

/// Text has the first few of the ranking, and JSON and CSV all of it. Text and JSON end with the winner as C++.
void write_search(std::ostream& out, report_format format, const search_result& result, const grid& mesh,
                  const gs::topology& machine);

}  // namespace bench
