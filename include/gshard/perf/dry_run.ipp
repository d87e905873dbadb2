#pragma once

// GSHARD_DRY_RUN, which turns a program's own launch into a dry run.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

#include "gshard/perf/dry_run.hpp"
#include "gshard/perf/impl/run_dry.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE grid resized(grid mesh, const std::string& sizes) {
  const auto refuse = [&](const auto&... cause) {
    fail(error_kind::invalid_argument, "GSHARD_DRY_RUN is '", sizes, "', but ", cause..., "; the axes are ",
         joined(mesh.names));
  };
  const bool named = sizes.find('=') != std::string::npos;
  if (!named && std::ranges::count(sizes, ',') + 1 != mesh.sizes.size())
    refuse("it needs one size per axis, or axis=size pairs");
  std::string compact = sizes;
  std::erase(compact, ' ');
  std::istringstream items(compact + ',');
  axis_set seen = 0;
  int position = 0;
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t equals = item.find('=');
    const int axis = named ? mesh.names.find(std::string_view(item).substr(0, equals)) : position++;
    if (axis < 0 || has(seen, axis)) refuse('\'', item, "' does not name an axis, or names one again");
    seen |= only(axis);
    const char* end = item.data() + item.size();
    const auto parsed = std::from_chars(item.data() + (equals + 1), end, mesh.sizes[axis]);
    if (parsed.ec != std::errc{} || parsed.ptr != end || mesh.sizes[axis] < 1)
      refuse('\'', item, "' is not a size from 1 to ", max_ranks);
  }
  return resolve_sizes(mesh, std::nullopt);
}

/// What the environment asks for.
struct dry_request {
  grid mesh;
  topology machine;
  dry_run_options options;
  std::string note;

  dry_request(const mesh_request& asked, const run_settings& settings) : mesh(resized(asked, settings.dry_run_sizes)) {
    const char* name = environment("GSHARD_TOPOLOGY");
    machine = find_topology(name != nullptr ? name : "h100");
    if (const auto rank = number_setting("GSHARD_DRY_RANK", 0, max_ranks)) options.rank = static_cast<int>(*rank);
    if (const auto steps = number_setting("GSHARD_DRY_STEPS", 1, 1e15))
      options.max_steps = static_cast<index_t>(*steps);
    try {
      if (asked.assign_ranks) asked.assign_ranks(mesh);
    } catch (const error&) {
      if (mesh.sizes == asked.sizes) throw;
      note = "The program's device assignment does not fit these sizes, so ranks are in row-major order.";
    }
  }

  void print(cost_report report) const {
    if (!note.empty()) report.assumptions.push_back(note);
    if (speaks_for_the_job()) std::puts(report_table(report).c_str());
  }
};

GSHARD_DETAIL_INLINE void run_and_print_costs(const mesh_request& asked, const run_settings& settings, rank_body body) {
  const dry_request request(asked, settings);
  run_settings own = settings;
  if (!speaks_for_the_job()) own.trace_file = nullptr;
  request.print(run_dry(request.mesh, request.machine, request.options, own, body));
}

GSHARD_DETAIL_INLINE context_ptr rank_that_prints_costs(const mesh_request& asked, const run_settings& settings,
                                                        engine_setup setup) {
  const dry_request request(asked, settings);
  start_backend(0);
  auto self = std::make_shared<context>(request.mesh, rank_to_run(request.mesh, request.options.rank),
                                        dry_setup(request.machine, setup));
  const auto meter = connect_dry(*self, request.machine, INT64_MAX, settings);
  return {self.get(), [self, meter, request](context* /*last*/) { request.print(meter->report()); }};
}

GSHARD_DETAIL_INLINE cost_report predict(const mesh_request& asked, const topology& machine,
                                         const dry_run_options& options, rank_body body) {
  run_settings settings;
  settings.trace_file = nullptr;  // a search makes thousands of these
  return run_dry(resolve(asked, std::nullopt), machine, options, settings, body);
}

}  // namespace gshard::detail
