#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "measure.hpp"

namespace bench {

enum class report_format : std::uint8_t { text, json, csv };

void write_report(std::ostream& out, report_format format, const std::string& name, dtype type, const measurement& m);

}  // namespace bench
