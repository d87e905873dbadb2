#pragma once

// The presets, and topologies as JSON. docs/dry_run.md says where the presets' figures come from.

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "gshard/base/config.hpp"
#include "gshard/core/impl/mesh_request.hpp"
#include "gshard/perf/impl/topology.hpp"
#include "gshard/perf/topology.hpp"

namespace gshard::detail {

inline std::array<topology, 3> preset_topologies() {
  constexpr double gib = 1 << 30;
  return {{{"tpu-v3", 61.5e12, 61.5e12, 0, 16 * gib, 450e9, 0, 0, 2, 450e9, 1e-6, 2, {}, 70e9, 1e-6},
           {"tpu-v4", 275e12, 275e12, 0, 32 * gib, 1200e9, 0, 0, 1, 0, 0, 3, {}, 50e9, 1e-6},
           {"h100", 67e12, 989e12, 67e12, 80 * gib, 3350e9, 3e-6, 0, 8, 450e9, 5e-6, 0, {}, 400e9, 5e-6}}};
}

template <class Topology, class Visit>
void each_field(Topology& t, const Visit& visit) {
  visit("name", t.name);
  visit("float_flops", t.float_flops);
  visit("bfloat16_flops", t.bfloat16_flops);
  visit("double_flops", t.double_flops);
  visit("memory_bytes", t.memory_bytes);
  visit("memory_bandwidth", t.memory_bandwidth);
  visit("launch_latency", t.launch_latency);
  visit("cpu_workers", t.cpu_workers);
  visit("devices_per_node", t.devices_per_node);
  visit("node_bandwidth", t.node_bandwidth);
  visit("node_latency", t.node_latency);
  visit("torus_dimensions", t.torus_dimensions);
  visit("torus_sides", t.torus_sides);
  visit("link_bandwidth", t.link_bandwidth);
  visit("link_latency", t.link_latency);
  visit("overlaps", t.overlaps);
  visit("pads_slots", t.pads_slots);
}

GSHARD_DETAIL_INLINE std::string fault_in(const topology& t) {
  std::string fault;
  each_field(t, [&]<class T>(const char* name, const T& value) {
    if constexpr (std::same_as<T, double>) {
      if (!(value >= 0) || std::isinf(value)) fault = text(name, " must be finite and at least 0");
    }
  });
  if (!fault.empty()) return fault;
  if (t.memory_bytes == 0 || t.memory_bandwidth == 0) return "memory_bytes and memory_bandwidth must be positive";
  if (t.devices_per_node < 1 || t.devices_per_node > max_ranks)
    return text("devices_per_node must be from 1 to ", max_ranks);
  if (t.cpu_workers < 0 || t.cpu_workers > max_ranks) return text("cpu_workers must be from 0 to ", max_ranks);
  if (t.devices_per_node > 1 && t.node_bandwidth == 0) return "node_bandwidth must be positive";
  if (t.torus_dimensions < 0 || t.torus_dimensions > max_dims)
    return text("torus_dimensions must be from 0 to ", max_dims);
  const bool sides_fit = std::ssize(t.torus_sides) == t.torus_dimensions &&
                         std::ranges::all_of(t.torus_sides, [](index_t side) { return side > 0 && side <= max_ranks; });
  if (!t.torus_sides.empty() && !sides_fit)
    return text("torus_sides must have a side from 1 to ", max_ranks, " for each of torus_dimensions");
  return "";
}

template <class T>
bool read_field(const json& value, T& field) {
  const auto is_whole = [](const json& number) {
    return number.is_number() && std::abs(number.get<double>()) < 1e15 && std::fmod(number.get<double>(), 1) == 0;
  };
  bool fits = false;
  if constexpr (std::same_as<T, std::string>) fits = value.is_string();
  if constexpr (std::same_as<T, double>) fits = value.is_number();
  if constexpr (std::same_as<T, bool>) fits = value.is_boolean();
  if constexpr (std::same_as<T, index_t>) fits = is_whole(value);
  if constexpr (std::same_as<T, std::vector<index_t>>) fits = value.is_array() && std::ranges::all_of(value, is_whole);
  if (fits) value.get_to(field);
  return fits;
}

GSHARD_DETAIL_INLINE topology find_topology(const std::string& name_or_file) {
  for (const topology& preset : preset_topologies()) {
    if (preset.name == name_or_file) return preset;
  }
  const std::filesystem::path path = name_or_file;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    fail(error_kind::invalid_argument, "topology: '", name_or_file, "' is not tpu-v3, tpu-v4, h100 or a file");
  }
  constexpr std::uintmax_t most_bytes = 65536;
  if (std::filesystem::file_size(path) > most_bytes) fail_file(path, "a topology has at most 64 KiB");
  topology found;
  found.name = path.stem().string();
  read_json(path, [&](const json& fields) {
    if (!fields.is_object()) fail_file(path, "a topology is one JSON object");
    for (const auto& entry : fields.get_ref<const json::object_t&>()) {
      bool known = false;
      each_field(found, [&](const char* name, auto& field) {
        if (entry.first != name) return;
        known = true;
        if (!read_field(entry.second, field))
          fail_file(path, name, " has the wrong type; it should be like ", json(field).dump());
      });
      if (!known) fail_file(path, '\'', entry.first, "' is not a field of a topology");
    }
  });
  if (const std::string fault = fault_in(found); !fault.empty()) fail_file(path, fault);
  return found;
}

GSHARD_DETAIL_INLINE std::string topology_json(const topology& machine) {
  std::vector<std::string> lines;
  each_field(machine, [&](const char* name, const auto& value) {
    lines.push_back(text("  \"", name, "\": ", json_text(value)));
  });
  return text("{\n", joined(lines, ",\n"), "\n}");
}

}  // namespace gshard::detail
