#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "gshard/backend/executor.hpp"
#include "gshard/comm/transport.hpp"
#include "gshard/core/pending.hpp"
#include "gshard/core/traffic.hpp"
#include "gshard/core/unawaited.hpp"

namespace gshard::detail {

struct gather_order;
struct tape;
class weight_prefetch;

/// How a rank hides its collectives behind its work. All ranks have the same.
struct overlap_policy {
  bool is_possible = false;    // the transport can, so work is cut into pieces for it
  bool waits_at_once = false;  // for each piece all the same, which gives the same results
  index_t piece_bytes = index_t{1} << 20;

  [[nodiscard]] bool is_on() const { return is_possible && !waits_at_once; }
};

/// One rank of an untyped mesh. Only that rank's thread uses it.
class context {
 public:
  context(const grid& mesh, int rank, const engine_setup& setup);

  [[nodiscard]] const grid& mesh() const { return mesh_; }
  [[nodiscard]] axis_set unit_axes() const { return unit_axes_; }
  [[nodiscard]] int rank() const { return rank_; }
  executor& space() { return space_; }
  [[nodiscard]] const gshard::traffic& traffic() const { return traffic_; }

  /// True when a collective along these axes has anyone to talk to.
  [[nodiscard]] bool spans_ranks(axis_set axes) const { return (axes & ~unit_axes_) != 0; }

  void connect(std::unique_ptr<transport> link);

  std::unique_ptr<transport> disconnect();

  transport& link();

  void check() {
    if (link_) link_->check();
  }

  const group& group_along(axis_set axes);

  /// Ranks whose `arguments` differ throw.
  void barrier(const char* name, std::uint64_t arguments = 0);

  /// The same for a group, with no wait for the rank's own kernels.
  void agree(const char* name, axis_set axes, std::uint64_t arguments);

  // These have ended when they return, unless the call overlaps.

  pending all_gather(const call& c, const view& in, parcels received);

  /// Carries all-to-alls, permutes and exchanges, which differ only in their parcels.
  pending all_to_all(collective kind, const call& c, parcels sent, parcels received, bool is_call = true);

  /// Adds a use of the transport to the traffic and the trace. A later stage or chunk is no new call.
  pending counted(collective kind, const call& c, index_t bytes, function_ref<flight_ptr()> start, bool is_call = true);

  /// Counts the wait for a call that overlaps.
  void finish(collective kind, flight& work);

  overlap_policy overlap;
  weight_prefetch* prefetch = nullptr;  // see core/impl/weight_prefetch.hpp
  std::vector<std::shared_ptr<const gather_order>> gather_orders;
  bool pads_slots = !host_reads_tensors;    // see moe/impl/dispatch_plan.hpp
  const char* current_operation = nullptr;  // only while something listens
  tape* recording = nullptr;                // see core/tape.hpp
  index_t tapes_started = 0;
  index_t ragged_shapes = 0;               // made so far
  std::map<axis_set, index_t> dispatches;  // so far, along each group
  unawaited_work unawaited;
  int ranks_on_memory = 1;  // that share this one's GPU or, on the CPU, its node
  int processes_on_node = 1;

 private:
  static index_t bytes_from_others(const group& members, parcels received);

  [[nodiscard]] double seconds_taken(function_ref<void()> work) const;

  grid mesh_;
  axis_set unit_axes_;
  int rank_;
  executor space_;
  std::unique_ptr<transport> link_;
  std::map<axis_set, group> groups_;
  gshard::traffic traffic_;
};

using context_ptr = std::shared_ptr<context>;

}  // namespace gshard::detail
