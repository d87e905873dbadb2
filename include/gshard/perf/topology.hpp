#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gshard {

/// A machine, as a dry run models it. Units are FLOP/s, bytes and seconds. Ranks fill one node after another.
struct topology {
  std::string name;

  /// One device's rates for matrix products, or 0 for a type that it lacks. float16 has bfloat16's.
  double float_flops = 0;
  double bfloat16_flops = 0;
  double double_flops = 0;
  double memory_bytes = 0;
  double memory_bandwidth = 0;
  /// What each kernel costs besides.
  double launch_latency = 0;
  /// The threads of a rank on a CPU, which cut some work into pieces for their caches. 0 for an accelerator.
  std::int64_t cpu_workers = 0;

  std::int64_t devices_per_node = 1;
  /// At which a device receives from others on its node.
  double node_bandwidth = 0;
  double node_latency = 0;

  /// 0 if the nodes are behind a switch. Else they form a torus, in row-major order.
  std::int64_t torus_dimensions = 0;
  /// If there are none, the sides are as equal as the number of nodes allows, in rising order.
  std::vector<std::int64_t> torus_sides;
  /// In each direction, of one link of the torus or of a node's links to the switch. 0 if there is only one node.
  double link_bandwidth = 0;
  /// Per hop.
  double link_latency = 0;

  /// Whether collectives can hide behind work, as they do under MPI and NCCL but not between threads.
  bool overlaps = true;
  /// Whether an MoE layer with a capacity sends and multiplies every slot, as it does on a GPU.
  bool pads_slots = true;

  /// "tpu-v3", "tpu-v4", "h100", or else the path of a JSON file with these fields.
  [[nodiscard]] static topology named(const std::string& name_or_file);

  /// As such a file holds it.
  [[nodiscard]] std::string json() const;
};

namespace detail {

topology find_topology(const std::string& name_or_file);
std::string topology_json(const topology& machine);

}  // namespace detail

inline topology topology::named(const std::string& name_or_file) { return detail::find_topology(name_or_file); }
inline std::string topology::json() const { return detail::topology_json(*this); }

}  // namespace gshard
