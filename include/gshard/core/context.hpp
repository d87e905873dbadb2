#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <utility>

#include "gshard/backend/executor.hpp"
#include "gshard/comm/transport.hpp"
#include "gshard/core/traffic.hpp"
#include "gshard/core/unawaited.hpp"
#include "gshard/sharding/grid.hpp"

namespace gshard::detail {

struct tape;

/// One rank of an untyped mesh. Only that rank's thread uses it.
class context {
 public:
  context(const grid& mesh, int rank, const engine_setup& setup)
      : mesh_(mesh), unit_axes_(mesh.unit_axes()), rank_(rank), space_(setup) {}

  [[nodiscard]] const grid& mesh() const { return mesh_; }
  [[nodiscard]] axis_set unit_axes() const { return unit_axes_; }
  [[nodiscard]] int rank() const { return rank_; }
  executor& space() { return space_; }
  [[nodiscard]] const gshard::traffic& traffic() const { return traffic_; }

  /// True when a collective along these axes has anyone to talk to.
  [[nodiscard]] bool spans_ranks(axis_set axes) const { return (axes & ~unit_axes_) != 0; }

  void connect(std::unique_ptr<transport> link) { link_ = std::move(link); }

  std::unique_ptr<transport> disconnect() { return std::move(link_); }

  transport& link() {
    if (!link_) fail(error_kind::mesh, "the mesh's run has ended; use its tensors inside the body of run or launch");
    return *link_;
  }

  void check() {
    if (link_) link_->check();
  }

  const group& group_along(axis_set axes) {
    group& members = groups_[axes & ~unit_axes_];
    if (members.ranks.empty()) {
      members = {axes & ~unit_axes_, mesh_.ranks_along(rank_, axes), 0};
      members.self = static_cast<int>(std::ranges::find(members.ranks, rank_) - members.ranks.begin());
    }
    return members;
  }

  /// Ranks whose `arguments` differ throw.
  void barrier(const char* name, std::uint64_t arguments = 0) {
    space_.fence();
    if (mesh_.size() == 1) return;
    const trace_span span(space_.sink.get(), "fence", span_kind::collective);
    call c = meeting(name, mesh_);
    c.arguments = arguments;
    link().barrier(c, group_along(mesh_.all_axes()));
  }

  void all_gather(const call& c, const view& in, parcels received) {
    const group& members = group_along(c.axes);
    counted(collective::all_gather, c, bytes_from_others(members, received),
            [&] { link().all_gather(c, members, in, received); });
  }

  /// Carries all-to-alls, permutes and exchanges, which differ only in their parcels.
  void all_to_all(collective kind, const call& c, parcels sent, parcels received) {
    const group& members = group_along(c.axes);
    counted(kind, c, bytes_from_others(members, received), [&] { link().all_to_all(c, members, sent, received); });
  }

  /// The time that `work` takes is not counted as communication.
  void permute_during(const call& c, parcels sent, parcels received, function_ref<void()> work) {
    const group& members = group_along(c.axes);
    const auto timed_work = [&] {
      const trace_span span(space_.sink.get(), c.operation, span_kind::overlap);
      traffic_[collective::collective_permute].seconds -= seconds_taken(work);
    };
    counted(collective::collective_permute, c, bytes_from_others(members, received),
            [&] { link().all_to_all_during(c, members, sent, received, timed_work); });
  }

  /// Adds a use of the transport to the traffic and the trace. A later stage of a reduction is no new call.
  void counted(collective kind, const call& c, index_t bytes, function_ref<void()> communicate, bool is_call = true) {
    const trace_span span(space_.sink.get(), name_of(kind), span_kind::collective);
    if (space_.sink) {
      space_.sink->add_transfer(bytes, describe_axes(c.axes & ~unit_axes_, mesh_.names), describe(c, mesh_));
    }
    const double taken = seconds_taken(communicate);
    traffic_count& count = traffic_[kind];
    count.calls += is_call ? 1 : 0;
    count.bytes += bytes;
    count.seconds += taken;
  }

  bool pads_slots = !host_reads_tensors;    // see moe/itinerary.hpp
  const char* current_operation = nullptr;  // only while something listens
  tape* recording = nullptr;                // see core/tape.hpp
  index_t tapes_started = 0;
  unawaited_work unawaited;
  int ranks_on_memory = 1;  // that share this one's GPU or, on the CPU, its node
  int processes_on_node = 1;

 private:
  static index_t bytes_from_others(const group& members, parcels received) {
    index_t bytes = 0;
    for (const parcel& p : received) bytes += p.member == members.self ? 0 : p.data.bytes();
    return bytes;
  }

  [[nodiscard]] double seconds_taken(function_ref<void()> work) const {
    const auto now = [&] {
      return space_.sink ? space_.sink->now() : seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    };
    const double start = now();
    work();
    return now() - start;
  }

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
