#pragma once

// How long work and collectives take on a topology. Every rank is taken to do what one does, at the same time.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "gshard/base/trace_sink.hpp"
#include "gshard/comm/transport.hpp"
#include "gshard/perf/topology.hpp"

namespace gshard::detail {

/// The sides, in rising order, whose longest is shortest.
inline dims even_sides(index_t nodes, int count) {
  if (count == 1) return {nodes};
  dims best;
  for (index_t side = 1; std::pow(side, count) <= static_cast<double>(nodes); ++side) {
    if (nodes % side != 0) continue;
    dims sides = even_sides(nodes / side, count - 1);
    sides.insert(0, side);
    if (sides[0] <= sides[1] && (best.empty() || sides.back() <= best.back())) best = sides;
  }
  return best;
}

class cost_model {
 public:
  cost_model(topology machine, int devices, int rank)
      : machine_(std::move(machine)), per_node_(std::min<index_t>(machine_.devices_per_node, devices)), rank_(rank) {
    const index_t nodes = ceil_div(devices, per_node_);
    if (machine_.torus_dimensions > 0) {
      torus_ = machine_.torus_sides.empty() ? even_sides(nodes, static_cast<int>(machine_.torus_dimensions))
                                            : dims::from(machine_.torus_sides);
    }
    double room = machine_.link_bandwidth == 0 ? 1 : torus_.empty() ? HUGE_VAL : 1;
    for (const index_t side : torus_) room *= machine_.link_bandwidth == 0 ? 1 : static_cast<double>(side);
    if (static_cast<double>(nodes) <= room) return;
    fail(error_kind::mesh, "dry run: the mesh has ", devices, " devices, but the topology ", machine_.name,
         " links only ", static_cast<index_t>(room) * per_node_, "; give it a link_bandwidth, or longer torus_sides");
  }

  [[nodiscard]] const topology& machine() const { return machine_; }

  [[nodiscard]] double seconds_at_peak(const work_done& work) const {
    if (work.flops == 0 || !is_floating(work.type)) return 0;
    const double rate = work.type == dtype::f64 ? machine_.double_flops
                        : is_narrow(work.type)  ? machine_.bfloat16_flops
                                                : machine_.float_flops;
    if (rate > 0) return work.flops / rate;
    fail(error_kind::invalid_argument, "dry run: the topology ", machine_.name, " has no ",
         is_narrow(work.type) ? "bfloat16" : name_of(work.type), "_flops");
  }

  [[nodiscard]] double seconds_of(const work_done& work) const {
    return machine_.launch_latency + std::max(seconds_at_peak(work), memory_seconds(work.bytes));
  }

  [[nodiscard]] double memory_seconds(double bytes) const { return bytes / machine_.memory_bandwidth; }

  /// An all-gather or a reduce-scatter of this whole size: round the ranks of each node, and then round the nodes.
  double ring_seconds(const group& members, double bytes) {
    auto known = rings_.find(members.axes);
    if (known == rings_.end()) known = rings_.emplace(members.axes, ring_through(members)).first;
    return known->second.latency + bytes * known->second.seconds_per_byte;
  }

  /// Parcels that each take a shortest path. It is the busiest link that counts.
  [[nodiscard]] double parcel_seconds(const group& members, parcels all) const {
    double near = 0;
    std::array<std::array<double, 2>, max_dims> loads{};  // on a link in each direction; a switch has one
    index_t hops = 0;
    for (const auto& [member, data] : all) {
      const auto bytes = static_cast<double>(data.bytes());
      const index_t node = members.rank(member) / per_node_;
      if (node == rank_ / per_node_) {
        near += member == members.self ? 0 : bytes;
      } else if (torus_.empty()) {
        loads[0][0] += bytes;
        hops = 1;
      } else {
        hops = std::max(hops, add_path(loads, node, bytes));
      }
    }
    double busiest = 0;
    for (const auto& both : loads) busiest = std::max({busiest, both[0], both[1]});
    const double within = near == 0 ? 0 : machine_.node_latency + near / machine_.node_bandwidth;
    if (hops == 0) return within;
    return std::max(within, static_cast<double>(hops) * machine_.link_latency +
                                static_cast<double>(per_node_) * busiest / machine_.link_bandwidth);
  }

 private:
  struct ring {
    double latency = 0;
    double seconds_per_byte = 0;
  };

  /// Hops forwards along each dimension, from this rank's node.
  [[nodiscard]] dims offset_of(index_t node) const {
    dims offset = unravelled(node, torus_);
    const dims own = unravelled(rank_ / per_node_, torus_);
    for (int d = 0; d < torus_.size(); ++d) offset[d] = (offset[d] - own[d] + torus_[d]) % torus_[d];
    return offset;
  }

  // With all nodes sending alike, a link carries each parcel once for every hop that it makes in that direction.
  index_t add_path(std::array<std::array<double, 2>, max_dims>& loads, index_t node, double bytes) const {
    const dims offset = offset_of(node);
    index_t total = 0;
    for (int d = 0; d < torus_.size(); ++d) {
      const index_t hops = std::min(offset[d], torus_[d] - offset[d]);
      const double forwards = 2 * offset[d] == torus_[d] ? 0.5 : hops == offset[d] ? 1 : 0;
      loads[static_cast<std::size_t>(d)][0] += bytes * static_cast<double>(hops) * forwards;
      loads[static_cast<std::size_t>(d)][1] += bytes * static_cast<double>(hops) * (1 - forwards);
      total += hops;
    }
    return total;
  }

  [[nodiscard]] ring ring_through(const group& members) const {
    std::set<index_t> nodes;
    for (const int rank : members.ranks) nodes.insert(rank / per_node_);
    const auto count = static_cast<double>(nodes.size());
    const double together = members.size() / count;
    ring cost;
    if (together > 1) cost = {machine_.node_latency, (together - 1) / together / machine_.node_bandwidth};
    if (nodes.size() == 1) return cost;

    double links = torus_.empty() ? 1 : 0;
    double hops = torus_.empty() ? std::ceil(std::log2(count)) : 0;
    for (int d = 0; d < torus_.size(); ++d) {
      std::set<index_t> places;
      std::set<index_t> distances;
      for (const index_t node : nodes) {
        const index_t place = *places.insert(offset_of(node)[d]).first;
        if (place > 0) distances.insert(std::min(place, torus_[d] - place));
      }
      if (distances.empty()) continue;
      // A ring that closes runs both ways, and one with gaps shares its links with the groups in between.
      const index_t spacing = *distances.begin();
      links += (std::ssize(places) * spacing == torus_[d] ? 2.0 : 1.0) / static_cast<double>(spacing);
      hops += static_cast<double>(*distances.rbegin());
    }
    const double groups_on_node = static_cast<double>(per_node_) / together;
    cost.latency += hops * machine_.link_latency;
    cost.seconds_per_byte += (count - 1) / count * groups_on_node / (links * machine_.link_bandwidth);
    return cost;
  }

  topology machine_;
  index_t per_node_;
  int rank_;
  dims torus_;  // empty behind a switch
  std::map<axis_set, ring> rings_;
};

}  // namespace gshard::detail
