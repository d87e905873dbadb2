#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "gshard/core/launch.hpp"
#include "gshard/perf/topology.hpp"

namespace gshard {

/// What one device does in some stretch of a dry run. Times are modelled.
struct cost {
  double seconds = 0;
  /// Of matrix products and convolutions.
  double flops = 0;
  /// What those would take at the device's peak rates.
  double seconds_at_peak = 0;
  /// Its seconds leave out what is hidden behind products.
  gshard::traffic traffic;

  [[nodiscard]] double utilization() const { return seconds > 0 ? seconds_at_peak / seconds : 0; }
};

/// What a dry run found. It prints as a table.
struct cost_report {
  std::string mesh;
  int devices = 0;
  /// Whose costs these are.
  int rank = 0;
  gshard::topology topology;
  /// Of tensors, in the whole run.
  std::int64_t peak_bytes = 0;
  std::int64_t steps = 0;
  /// Whether the body was ended at the limit of steps.
  bool stopped = false;
  /// The step of median time, or the whole run if there were no steps.
  cost step;
  cost run;
  std::vector<std::string> assumptions;

  [[nodiscard]] bool fits() const { return static_cast<double>(peak_bytes) <= topology.memory_bytes; }

  /// One object.
  [[nodiscard]] std::string json() const;
};

struct dry_run_options {
  /// By default the one at the mesh's first place, which has the largest shards.
  std::optional<int> rank = std::nullopt;
  /// After so many, an exception that is not a std::exception ends the body.
  std::int64_t max_steps = 20;
};

namespace detail {

cost_report predict(const mesh_request& asked, const topology& machine, const dry_run_options& options,
                    function_ref<void(const context_ptr&)> body);
std::string report_json(const cost_report& report);
std::string report_table(const cost_report& report);

/// "2,256,12", or "model=12,data=256" with the other axes as the program has them.
grid resized(grid mesh, const std::string& sizes);

}  // namespace detail

inline std::string cost_report::json() const { return detail::report_json(*this); }

inline std::ostream& operator<<(std::ostream& out, const cost_report& report) {
  return out << detail::report_table(report);
}

/// Calls `body(mesh)` once, on this thread, as one rank of a mesh of any size. Tensors have shapes but no memory, reads
/// give zeros, and `save`, `load` and the functions of `local_map` and `batch_stream` do nothing.
template <class Mesh, class Body>
[[nodiscard]] cost_report dry_run(const mesh_sizes<Mesh>& sizes, const topology& machine, const Body& body,
                                  const dry_run_options& options = {}) {
  return detail::predict(detail::access::grid_of(sizes), machine, options,
                         [&](const detail::context_ptr& self) { body(detail::access::make<const Mesh>(self)); });
}

}  // namespace gshard
