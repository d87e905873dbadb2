#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <utility>

#include "gshard/backend/executor.hpp"
#include "gshard/comm/transport.hpp"
#include "gshard/core/traffic.hpp"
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

  void barrier(const char* name) {
    space_.fence();
    if (mesh_.size() > 1) link().barrier(meeting(name, mesh_), group_along(mesh_.all_axes()));
  }

  void all_reduce(const call& c, const view& in, const view& out, reduce_op op) {
    const group& members = group_along(c.axes);
    const index_t mine = block_of({0, in.size()}, members.size(), members.self).size;
    const index_t received = mine * (members.size() - 1) + in.size() - mine;
    counted(collective::all_reduce, received * bytes_of(in.type), [&] { link().all_reduce(c, members, in, out, op); });
  }

  void reduce_scatter(const call& c, parcels sent, const view& out) {
    const group& members = group_along(c.axes);
    counted(collective::reduce_scatter, out.bytes() * (members.size() - 1),
            [&] { link().reduce_scatter(c, members, sent, out); });
  }

  void all_gather(const call& c, const view& in, parcels received) {
    const group& members = group_along(c.axes);
    counted(collective::all_gather, bytes_from_others(members, received),
            [&] { link().all_gather(c, members, in, received); });
  }

  /// Carries all-to-alls, permutes and exchanges, which differ only in their parcels.
  void all_to_all(collective kind, const call& c, parcels sent, parcels received) {
    const group& members = group_along(c.axes);
    counted(kind, bytes_from_others(members, received), [&] { link().all_to_all(c, members, sent, received); });
  }

  tape* recording = nullptr;  // see core/tape.hpp
  index_t tapes_started = 0;

 private:
  static index_t bytes_from_others(const group& members, parcels received) {
    index_t bytes = 0;
    for (const parcel& p : received) bytes += p.member == members.self ? 0 : p.data.bytes();
    return bytes;
  }

  void counted(collective kind, index_t bytes, function_ref<void()> communicate) {
    const auto start = std::chrono::steady_clock::now();
    communicate();
    traffic_count& count = traffic_[kind];
    ++count.calls;
    count.bytes += bytes;
    count.seconds += seconds(std::chrono::steady_clock::now() - start).count();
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

/// Reduces one double or int64 over the whole mesh.
template <class T>
T all_reduce_host(context& ranks, const char* operation, T value, reduce_op op) {
  if (ranks.mesh().size() == 1) return value;
  const buffer cell = ranks.space().upload(operation, std::span<const T>(&value, 1));
  const view data = view::dense(cell.get(), dtype_of<T>, {});
  ranks.all_reduce({"all_reduce", operation, ranks.mesh().all_axes(), data.type, {}, static_cast<std::uint64_t>(op)},
                   data, data, op);
  ranks.space().to_host(&value, cell.get(), sizeof(T));
  return value;
}

}  // namespace gshard::detail
