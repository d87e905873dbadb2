#pragma once

// A recorder's events in Chrome's trace format, which Perfetto opens, and their totals as a table.

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <locale>
#include <map>
#include <ostream>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "gshard/perf/impl/recorder.hpp"
#include "gshard/perf/impl/topology.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

/// trace.json becomes trace.TAG.json.
inline std::filesystem::path tagged(std::filesystem::path path, const std::string& tag) {
  return path.replace_extension(tag + path.extension().string());
}

/// A process's later traces are numbered, so that none replaces another.
inline std::filesystem::path next_trace_path(const char* name) {
  static std::atomic<int> started = 0;
  const int number = ++started;
  return number == 1 ? std::filesystem::path(name) : tagged(name, std::to_string(number));
}

inline const char* category_of(span_kind kind) {
  return std::array{"operation", "gradient", "collective", "wait"}[static_cast<std::size_t>(kind)];
}

/// Entries of the list "traceEvents". Each rank is a process there.
inline std::string events_text(const recorder& record, const grid& mesh, int rank) {
  fixed_vector<std::string, max_axes> place;
  for (int axis = 0; axis < mesh.sizes.size(); ++axis)
    place.push_back(text(mesh.names[axis], '=', mesh.coordinate(rank, axis)));
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << R"({"ph":"M","name":"process_name","pid":)" << rank << R"(,"args":{"name":)"
      << json_text(text("rank ", rank, " (", joined(place), ')')) << "}}";
  const auto start = [&](char phase, const std::string& name, double at) -> std::ostream& {
    return out << ",\n{\"ph\":\"" << phase << R"(","name":)" << json_text(name) << R"(,"pid":)" << rank << R"(,"tid":)"
               << rank << R"(,"ts":)" << std::setprecision(3) << 1e6 * at;
  };
  for (const double at : record.step_starts()) start('i', "step", at) << '}';
  for (const trace_event& event : record.events()) {
    start('X', title_of(event.name, event.kind), event.start)
        << R"(,"dur":)" << 1e6 * event.seconds << R"(,"cat":")" << category_of(event.kind) << R"(","args":{"bytes":)"
        << std::setprecision(0) << event.bytes << R"(,"flops":)" << event.flops;
    if (!event.axes.empty()) out << R"(,"axes":)" << json_text(event.axes) << R"(,"call":)" << json_text(event.tensor);
    out << "}}";
  }
  return out.str();
}

inline void write_trace(const std::filesystem::path& path, const std::vector<std::string>& ranks) {
  std::ofstream out(path);
  out << "{\"traceEvents\":[\n" << joined(ranks, ",\n") << "\n]}\n" << std::flush;
  if (!out) fail_file(path, "cannot write the trace (GSHARD_TRACE): ", std::generic_category().message(errno));
}

/// In a form that can be sent to the rank that prints them.
inline std::string totals_text(const recorder& record) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::setprecision(17);
  for (const auto& [key, total] : record.totals()) {
    out << (key.second == span_kind::collective) << ' ' << total.calls << ' ' << total.seconds << ' ' << total.flops
        << ' ' << total.bytes << ' ' << title_of(key.first, key.second) << '\n';
  }
  return out.str();
}

/// Means over the ranks, with the longest first.
inline std::string summary_table(const std::vector<std::string>& ranks) {
  struct row {
    trace_total mean;
    double most_seconds = 0;
  };
  std::map<std::pair<bool, std::string>, row> by_name;
  const auto count = static_cast<double>(ranks.size());
  for (const std::string& rank : ranks) {
    std::istringstream in(rank);
    in.imbue(std::locale::classic());
    std::pair<bool, std::string> key;
    for (trace_total own;
         std::getline(in >> key.first >> own.calls >> own.seconds >> own.flops >> own.bytes >> std::ws, key.second);) {
      row& r = by_name[key];
      r.mean = {r.mean.calls + own.calls / count, r.mean.seconds + own.seconds / count,
                r.mean.flops + own.flops / count, r.mean.bytes + own.bytes / count};
      r.most_seconds = std::max(r.most_seconds, own.seconds);
    }
  }
  std::multimap<std::pair<bool, double>, std::string> lines;
  for (const auto& [key, r] : by_name) {
    lines.emplace(
        std::pair(key.first, -r.mean.seconds),
        text(&std::fixed, &std::left, std::setw(34), key.second, &std::right, std::setprecision(0), std::setw(9),
             r.mean.calls, std::setprecision(3), std::setw(13), 1e3 * r.mean.seconds, std::setw(13),
             1e3 * r.most_seconds, std::setw(14), r.mean.flops / 1e9, std::setw(14), r.mean.bytes / 1e6));
  }
  std::string table;
  for (const bool collectives : {false, true}) {
    table += text(&std::left, std::setw(34), collectives ? "collective" : "operation", &std::right, std::setw(9),
                  "calls", std::setw(13), "ms", std::setw(13), "slowest, ms", std::setw(14), "GFLOP", std::setw(14),
                  collectives ? "MB received" : "MB touched", '\n');
    for (const auto& [key, line] : lines) table += key.first == collectives ? line + '\n' : "";
  }
  return table;
}

/// Writes the file and prints the table, from each rank's `events_text` and `totals_text`.
inline void report_trace(const std::filesystem::path& path, const std::vector<std::string>& events,
                         const std::vector<std::string>& totals, bool is_cut_short) {
  const std::string note =
      is_cut_short ? text("; it has only the first ", recorder::most_events, " events of a rank") : "";
  std::fprintf(stderr, "%s", summary_table(totals).c_str());
  write_trace(path, events);
  std::fprintf(stderr, "gshard: those are means per rank. Open %s in Perfetto%s.\n", path.c_str(), note.c_str());
}

}  // namespace gshard::detail
