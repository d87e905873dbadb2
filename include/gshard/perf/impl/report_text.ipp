#pragma once

// A dry run's report, for people and as JSON.

#include <array>
#include <cstddef>
#include <iomanip>
#include <string>

#include "gshard/perf/dry_run.hpp"
#include "gshard/perf/impl/topology.hpp"

namespace gshard::detail {

/// Four digits, with a decimal prefix.
inline std::string in_units(double value, const char* unit) {
  constexpr std::array<const char*, 9> prefixes{"u", "m", "", "k", "M", "G", "T", "P", "E"};
  std::size_t at = 2;
  for (; value >= 1000 && *unit != 's' && at + 1 < prefixes.size(); ++at) value /= 1000;
  for (; value < 1 && value > 0 && at > 0; --at) value *= 1000;
  return text(std::setprecision(4), value, ' ', prefixes[at], unit);
}

GSHARD_DETAIL_INLINE std::string report_table(const cost_report& report) {
  std::string table = text("Dry run of mesh<", report.mesh, "> on ", report.devices, " x ", report.topology.name,
                           ". Figures are for the device of rank ", report.rank, ", and times are modelled.");
  const auto row = [&](const auto& label, const auto&... parts) {
    table += text('\n', &std::left, std::setw(22), label, parts...);
  };
  const cost& step = report.step;
  row("peak memory", in_units(static_cast<double>(report.peak_bytes), "B"), " of ",
      in_units(report.topology.memory_bytes, "B"), report.fits() ? "" : ", so it does not fit");
  row("step time", in_units(step.seconds, "s"),
      report.steps == 0 ? ", for the whole run, which has no steps" : text(", the median of ", report.steps));
  row("FLOPs", in_units(step.flops, "FLOP"));
  row("FLOPs utilisation", std::setprecision(3), 100 * step.utilization(), '%');
  row("communication", in_units(step.traffic.total().seconds, "s"));
  for (std::size_t i = 0; i < collective_names.size(); ++i) {
    const traffic_count& count = step.traffic[static_cast<collective>(i)];
    if (count.calls == 0) continue;
    row(text("  ", collective_names[i]), count.bytes, " bytes in ", count.calls,
        count.calls == 1 ? " call, " : " calls, ", in_units(count.seconds, "s"));
  }
  for (const std::string& line : report.assumptions) row(&line == report.assumptions.data() ? "assumptions" : "", line);
  return table;
}

inline json cost_json(const cost& spent) {
  json collectives = json::object();
  for (std::size_t i = 0; i < collective_names.size(); ++i) {
    const traffic_count& count = spent.traffic[static_cast<collective>(i)];
    collectives[collective_names[i]] = {{"calls", count.calls}, {"bytes", count.bytes}, {"seconds", count.seconds}};
  }
  return {{"seconds", spent.seconds},
          {"flops", spent.flops},
          {"utilization", spent.utilization()},
          {"collectives", collectives}};
}

GSHARD_DETAIL_INLINE std::string report_json(const cost_report& report) {
  return json_text(json{{"mesh", report.mesh},
                        {"devices", report.devices},
                        {"rank", report.rank},
                        {"topology", report.topology.name},
                        {"peak_bytes", report.peak_bytes},
                        {"fits", report.fits()},
                        {"steps", report.steps},
                        {"stopped", report.stopped},
                        {"step", cost_json(report.step)},
                        {"run", cost_json(report.run)},
                        {"assumptions", report.assumptions}});
}

}  // namespace gshard::detail
