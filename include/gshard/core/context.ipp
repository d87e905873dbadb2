#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>

#include "gshard/core/context.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE context::context(const grid& mesh, int rank, const engine_setup& setup)
    : mesh_(mesh), unit_axes_(mesh.unit_axes()), rank_(rank), space_(setup) {}

GSHARD_DETAIL_INLINE void context::connect(std::unique_ptr<transport> link) { link_ = std::move(link); }

GSHARD_DETAIL_INLINE std::unique_ptr<transport> context::disconnect() { return std::move(link_); }

GSHARD_DETAIL_INLINE transport& context::link() {
  if (!link_) fail(error_kind::mesh, "the mesh's run has ended; use its tensors inside the body of run or launch");
  return *link_;
}

GSHARD_DETAIL_INLINE const group& context::group_along(axis_set axes) {
  group& members = groups_[axes & ~unit_axes_];
  if (members.ranks.empty()) {
    members = {axes & ~unit_axes_, mesh_.ranks_along(rank_, axes), 0};
    members.self = static_cast<int>(std::ranges::find(members.ranks, rank_) - members.ranks.begin());
  }
  return members;
}

GSHARD_DETAIL_INLINE void context::barrier(const char* name, std::uint64_t arguments) {
  space_.fence();
  agree(name, mesh_.all_axes(), arguments);
}

GSHARD_DETAIL_INLINE void context::agree(const char* name, axis_set axes, std::uint64_t arguments) {
  if (!spans_ranks(axes)) return;
  const trace_span span(space_.sink.get(), "fence", span_kind::collective);
  call c = meeting(name, mesh_);
  c.axes = axes;
  c.arguments = arguments;
  if (const flight_ptr work = link().barrier(c, group_along(axes))) work->finish();
}

GSHARD_DETAIL_INLINE pending context::all_gather(const call& c, const view& in, parcels received) {
  const group& members = group_along(c.axes);
  return counted(collective::all_gather, c, bytes_from_others(members, received),
                 [&] { return link().all_gather(c, members, in, received); });
}

GSHARD_DETAIL_INLINE pending context::all_to_all(collective kind, const call& c, parcels sent, parcels received,
                                                 bool is_call) {
  const group& members = group_along(c.axes);
  const auto start = [&] { return link().all_to_all(c, members, sent, received); };
  return counted(kind, c, bytes_from_others(members, received), start, is_call);
}

GSHARD_DETAIL_INLINE pending context::counted(collective kind, const call& c, index_t bytes,
                                              function_ref<flight_ptr()> start, bool is_call) {
  const trace_span span(space_.sink.get(), name_of(kind), span_kind::collective);
  if (space_.sink) {
    space_.sink->add_transfer(bytes, describe_axes(c.axes & ~unit_axes_, mesh_.names), describe(c, mesh_));
  }
  flight_ptr work;
  const double taken = seconds_taken([&] {
    work = start();
    if (work && !(c.overlaps && overlap.is_on())) std::exchange(work, nullptr)->finish();
  });
  traffic_count& count = traffic_[kind];
  count.calls += is_call ? 1 : 0;
  count.bytes += bytes;
  count.seconds += taken;
  return work ? pending(*this, kind, std::move(work)) : pending();
}

GSHARD_DETAIL_INLINE void context::finish(collective kind, flight& work) {
  static_cast<void>(link());  // which throws if the run has ended
  const trace_span span(space_.sink.get(), name_of(kind), span_kind::wait);
  traffic_[kind].seconds += seconds_taken([&] { work.finish(); });
}

GSHARD_DETAIL_INLINE index_t context::bytes_from_others(const group& members, parcels received) {
  index_t bytes = 0;
  for (const parcel& p : received) bytes += p.member == members.self ? 0 : p.data.bytes();
  return bytes;
}

GSHARD_DETAIL_INLINE double context::seconds_taken(function_ref<void()> work) const {
  const auto now = [&] {
    return space_.sink ? space_.sink->now() : seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  const double start = now();
  work();
  return now() - start;
}

}  // namespace gshard::detail
