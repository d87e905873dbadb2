#include "report.hpp"

#include <algorithm>
#include <gshard/backend/gemm.hpp>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string_view>
#include <vector>

namespace bench {
namespace {

using gs::detail::joined;
using json = nlohmann::ordered_json;

double gflops(const measurement& m) { return m.flops / m.seconds.wall / 1e9; }

json to_record(const std::string& name, dtype type, const measurement& m) {
  json record{{"name", name},
              {"dtype", gs::detail::name_of(type)},
              {"mesh", describe(m.mesh)},
              {"ranks", m.mesh.size()},
              {"transport", m.transport},
              {"workers_per_rank", m.workers},
              {"backend", gs::backend_name()},
              {"gemm", gs::detail::gemm_name(type)},
              {"shardings", m.shardings},
              {"plan", m.plan},
              {"repeats", m.repeats},
              {"time_ms", 1e3 * m.seconds.wall},
              {"compute_ms", 1e3 * m.seconds.compute},
              {"communication_ms", 1e3 * m.seconds.communication},
              {"flops", m.flops},
              {"gflops", gflops(m)},
              {"executed_flops", m.executed_flops},
              {"bytes_moved", m.traffic.total().bytes},
              {"peak_bytes_per_rank", m.peak_bytes},
              {"warm_allocations", m.warm_allocations},
              {"check_error", nullptr},
              {"check_passed", nullptr}};
  if (m.check) record.update({{"check_error", m.check->error}, {"check_passed", m.check->passed()}});
  return record;
}

std::string csv_cell(const json& value) {
  if (value.is_null()) return "";
  if (!value.is_string() && !value.is_array()) return value.dump();
  std::string cell = value.is_array() ? joined(value.get<std::vector<std::string>>(), "; ") : value.get<std::string>();
  if (cell.find_first_of("=+-@") == 0) cell.insert(0, 1, '\'');  // or a spreadsheet would take it for a formula
  std::ostringstream out;
  out << std::quoted(cell, '"', '"');
  return out.str();
}

void write_csv(std::ostream& out, const json& rows) {
  for (const json& record : rows) {
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& field : record.items()) {
      names.push_back(field.key());
      cells.push_back(csv_cell(field.value()));
    }
    if (&record == &rows.front()) out << joined(names, ",") << '\n';
    out << joined(cells, ",") << '\n';
  }
}

/// The ranks' dry runs, put together as a measurement's figures are.
json predicted_fields(std::span<const gs::cost_report> predictions) {
  double seconds = 0;
  double flops = 0;
  std::int64_t moved = 0;
  std::int64_t peak = 0;
  for (const gs::cost_report& rank : predictions) {
    seconds = std::max(seconds, rank.step.seconds);
    flops += rank.step.flops;
    moved += rank.step.traffic.total().bytes;
    peak = std::max(peak, rank.peak_bytes);
  }
  return {{"predicted_time_ms", 1e3 * seconds},
          {"predicted_executed_flops", flops},
          {"predicted_bytes_moved", moved},
          {"predicted_peak_bytes_per_rank", peak}};
}

void write_text(std::ostream& out, const std::string& name, dtype type, const measurement& m) {
  constexpr int indent = 15;
  const std::string next_line = '\n' + std::string(indent, ' ');
  const auto row = [&](const char* label) -> std::ostream& { return out << std::left << std::setw(indent) << label; };
  out << std::setprecision(4);
  row("job") << name << " in " << gs::detail::name_of(type) << '\n';
  row("mesh") << describe(m.mesh) << " on " << m.transport << "; workers per rank: " << m.workers << "; "
              << gs::backend_name() << " and " << gs::detail::gemm_name(type) << '\n';
  row("shardings") << joined(m.shardings, next_line.c_str()) << '\n';
  row("plan") << (m.plan.empty() ? "no communication" : joined(m.plan, next_line.c_str())) << '\n';
  row("time") << 1e3 * m.seconds.wall << " ms, the median of " << m.repeats << " steps\n";
  row("compute") << 1e3 * m.seconds.compute << " ms\n";
  row("communication") << 1e3 * m.seconds.communication << " ms\n";
  row("rate") << gflops(m) << " GFLOP/s\n";
  row("bytes moved") << m.traffic.total().bytes << ": " << m.traffic << '\n';
  row("memory") << m.peak_bytes << " bytes per rank at the peak; " << m.warm_allocations
                << " allocations outside the pool once warm\n";
  if (m.check) {
    row("check") << (m.check->passed() ? "passed" : "FAILED") << ": relative error " << m.check->error
                 << " against one rank, with " << m.check->tolerance << " allowed\n";
  }
}

}  // namespace

void write_report(std::ostream& out, report_format format, const std::string& name, dtype type, const measurement& m,
                  std::span<const gs::cost_report> predictions) {
  const json predicted = predicted_fields(predictions);
  if (format != report_format::text) {
    json record = to_record(name, type, m);
    if (!predictions.empty()) record.update(predicted);
    return write_records(out, format, record);
  }
  write_text(out, name, type, m);
  if (predictions.empty()) return;
  out << "predicted      " << predicted["predicted_time_ms"].get<double>() << " ms, "
      << predicted["predicted_bytes_moved"].dump() << " bytes moved, and "
      << predicted["predicted_peak_bytes_per_rank"].dump() << " bytes per rank, on "
      << predictions.front().topology.name << '\n';
}

void write_dry_run(std::ostream& out, report_format format, const gs::cost_report& report) {
  if (format == report_format::text) out << report << '\n';
  if (format == report_format::json) write_records(out, format, json::parse(report.json()));
  if (format != report_format::csv) return;
  json record{{"mesh", report.mesh},
              {"topology", report.topology.name},
              {"ranks", report.devices},
              {"predicted_time_ms", 1e3 * report.step.seconds},
              {"peak_bytes_per_rank", report.peak_bytes},
              {"flops_per_rank", report.step.flops},
              {"utilization", report.step.utilization()}};
  for (std::size_t i = 0; i < gs::detail::collective_names.size(); ++i) {
    record[gs::detail::collective_names[i] + std::string("_bytes_per_rank")] =
        report.step.traffic[static_cast<gs::collective>(i)].bytes;
  }
  write_records(out, format, record);
}

void write_records(std::ostream& out, report_format format, const json& records) {
  if (format == report_format::csv) return write_csv(out, records.is_array() ? records : json::array({records}));
  out << records.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
}

}  // namespace bench
