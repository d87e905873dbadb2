#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <ostream>
#include <span>
#include <string>

#include "measure.hpp"

namespace bench {

enum class report_format : std::uint8_t { text, json, csv };

/// `predictions` has a dry run for each rank, or none.
void write_report(std::ostream& out, report_format format, const std::string& name, dtype type, const measurement& m,
                  std::span<const gs::cost_report> predictions);

void write_dry_run(std::ostream& out, report_format format, const gs::cost_report& report);

/// As JSON, or as CSV with a row for an object or for each in a list.
void write_records(std::ostream& out, report_format format, const nlohmann::ordered_json& records);

}  // namespace bench
