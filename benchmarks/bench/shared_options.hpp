#pragma once

// The flags that every job takes, and what they do with it.

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "report.hpp"

namespace bench {

struct shared_options {
  std::string mesh = "x=rest";
  std::string type = "float";
  std::string topology;
  int repeats = 10;
  bool check = false;
  bool dry_run = false;
  bool json = false;
  bool csv = false;

  void add_to(CLI::App& command);

  [[nodiscard]] dtype element() const { return dtype_named(type); }
  [[nodiscard]] report_format format() const;

  /// GSHARD_DRY_RUN resizes it. The names point into this.
  [[nodiscard]] grid parsed_mesh() const;
  [[nodiscard]] bool is_dry() const;
  /// From --topology or GSHARD_TOPOLOGY.
  [[nodiscard]] std::optional<gs::topology> named_topology() const;

  void run(const std::string& name, const job& work, const grid& ranks) const;
};

}  // namespace bench
