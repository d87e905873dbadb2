#include "calibrate.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "einsum_job.hpp"
#include "machine.hpp"
#include "measure.hpp"

namespace bench {
namespace {

using gs::detail::on_gpu;
using gs::detail::text;

/// Each figure is what the model needs to give the time of one small job, after the figures before it.
class calibration {
 public:
  explicit calibration(grid mesh) : mesh_(std::move(mesh)) {}

  void measure_device(gs::topology& found) const {
    const auto multiplied = [&](std::int64_t length, int repeats) {
      return time({"a,a->a", {{'a', length * mesh_.size()}}, {split, split}, std::nullopt}, repeats).compute;
    };
    found.launch_latency = multiplied(1, many);
    found.memory_bandwidth = 3.0 * 4 * floats / beyond(multiplied(floats, few), found.launch_latency);
    for (const auto& [type, rate] : {std::pair{dtype::f32, &found.float_flops},
                                     {dtype::bf16, &found.bfloat16_flops},
                                     {dtype::f64, &found.double_flops}}) {
      constexpr std::int64_t n = on_gpu ? 8192 : 1280;
      const double taken =
          time({"ab,bc->ac", {{'a', n * mesh_.size()}, {'b', n}, {'c', n}}, {split, ""}, std::nullopt, type}, few).wall;
      *rate = 2.0 * n * n * n / beyond(taken, found.launch_latency);
    }
  }

  /// The latency and the bandwidth at which a rank receives, in an all-gather along one axis.
  [[nodiscard]] std::pair<double, double> measure_link(int axis, double memory_bandwidth) const {
    const int members = mesh_.sizes[axis];
    if (members == 1) return {0, 0};
    const auto gathered = [&](std::int64_t each, int repeats) {
      return time({"a->a", {{'a', each * members}}, {text("a:", mesh_.names[axis])}, ""}, repeats).communication;
    };
    const double latency = gathered(1, many);
    const std::int64_t each = floats / 2 / members;
    const double bytes = bytes_in(static_cast<double>(each), dtype::f32);
    return {latency, bytes * (members - 1) / beyond(gathered(each, few), latency + 2 * bytes / memory_bandwidth)};
  }

 private:
  static constexpr const char* split = "a:node+device";
  static constexpr std::int64_t floats = std::int64_t{1} << (on_gpu ? 27 : 24);
  static constexpr int few = 15;
  static constexpr int many = 501;

  /// Noise must not make it negative.
  static double beyond(double taken, double explained) { return std::max(taken - explained, taken / 10); }

  [[nodiscard]] step_time time(const einsum_request& request, int repeats) const {
    return measure(make_einsum_job(request, mesh_), mesh_, repeats, false).seconds;
  }

  grid mesh_;
};

}  // namespace

gs::topology calibrate(int ranks) {
  const machine_size here = this_machine();
  int per_node = ranks;
  int workers = 0;
  double bytes = 0;
  gs::detail::run_ranks(grid{{ranks}, {"x"}}, {}, [&](const context_ptr& all) {
    const auto over_ranks = [&](double value, gs::reduce_op op) {
      return all_reduce_host(*all, "calibrate", value, op);
    };
    const double sharers = here.processes ? here.processes_here : ranks;
    if (over_ranks(sharers, gs::reduce_op::min) != over_ranks(sharers, gs::reduce_op::max))
      refuse("calibrate: every node must have as many ranks");
    const double least =
        over_ranks(here.bytes / (on_gpu ? std::ceil(sharers / here.devices) : sharers), gs::reduce_op::min);
    if (here.processes) per_node = here.processes_here;
    const double fewest = over_ranks(on_gpu ? 0 : all->space().workers(), gs::reduce_op::min);
    if (!here.processes && all->rank() != 0) return;
    bytes = least;
    workers = static_cast<int>(fewest);
  });
  const calibration jobs({{ranks / per_node, per_node}, {"node", "device"}});
  gs::topology found;
  found.name = "this machine";
  found.memory_bytes = bytes;
  found.cpu_workers = workers;
  found.devices_per_node = per_node;
  found.overlaps = on_gpu || per_node < ranks;  // else the cores that would multiply do the copying
  found.pads_slots = !gs::detail::host_reads_tensors;
  jobs.measure_device(found);
  std::tie(found.node_latency, found.node_bandwidth) = jobs.measure_link(1, found.memory_bandwidth);
  std::tie(found.link_latency, found.link_bandwidth) = jobs.measure_link(0, found.memory_bandwidth);
  found.link_bandwidth *= per_node;
  if (per_node < ranks) found.link_latency /= std::ceil(std::log2(ranks / per_node));
  return found;
}

}  // namespace bench
