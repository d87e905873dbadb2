#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/comm/mpi_watch.hpp"
#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

inline MPI_Datatype mpi_type(dtype type) {
  return std::array{
      MPI_FLOAT, MPI_DOUBLE, MPI_UINT16_T, MPI_INT32_T, MPI_INT64_T, MPI_UINT8_T}[static_cast<std::size_t>(type)];
}

inline MPI_Op mpi_op(reduce_op op) { return std::array{MPI_SUM, MPI_MIN, MPI_MAX}[static_cast<std::size_t>(op)]; }

/// Ranks that are MPI processes. It uses MPI's non-blocking collectives, since a blocking one has no deadline. MPI
/// counts in `int`, so anything longer than `max_count` elements on any rank goes in pieces.
class mpi_transport final : public transport {
 public:
  mpi_transport(std::unique_ptr<mpi_watch> watch, executor& space, index_t max_count)
      : watch_(std::move(watch)), space_(&space), max_count_(max_count) {
    watch_->guard(space);
  }

  [[nodiscard]] const char* name() const override { return "MPI"; }

  void barrier(const call& c, const group& /*members*/) override { watch_->agree(c, 0); }

  void all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    watch_->agree(c, 0);
    // MPI_IN_PLACE must be the choice of every member or of none, and only some may have a buffer to donate.
    if (in.data != out.data) copy(*space_, out, in);
    MPI_Comm comm = communicator_of(members);
    in_pieces(out, [&](index_t at, int count) {
      watch_->complete("MPI_Iallreduce", [&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, out.data + at, count, mpi_type(out.type), mpi_op(op), comm, request);
      });
    });
  }

  void reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    const staging addends(*space_, c, members.size(), sent);
    addends.pack();
    const bool fits = watch_->agree(c, addends.length()) <= max_count_;
    MPI_Comm comm = communicator_of(members);
    if (fits) {
      const mpi_layout& parts = watch_->hold(0, narrowed(addends));
      return watch_->complete("MPI_Ireduce_scatter", [&](MPI_Request* request) {
        return MPI_Ireduce_scatter(addends.data(), out.data, parts.counts.data(), mpi_type(c.type), MPI_SUM, comm,
                                   request);
      });
    }
    for (int root = 0; root < members.size(); ++root) {
      const view part = addends.stretch(root);
      in_pieces(part, [&](index_t at, int count) {
        watch_->complete("MPI_Ireduce", [&](MPI_Request* request) {
          return MPI_Ireduce(part.data + at, root == members.self ? out.data + at : nullptr, count, mpi_type(c.type),
                             MPI_SUM, root, comm, request);
        });
      });
    }
  }

  void all_gather(const call& c, const group& members, const view& in, parcels received) override {
    const staging to(*space_, c, members.size(), received);
    const bool fits = watch_->agree(c, to.length()) <= max_count_;
    MPI_Comm comm = communicator_of(members);
    if (fits) {
      const mpi_layout& parts = watch_->hold(0, narrowed(to));
      watch_->complete("MPI_Iallgatherv", [&](MPI_Request* request) {
        return MPI_Iallgatherv(in.data, static_cast<int>(in.size()), mpi_type(c.type), to.data(), parts.counts.data(),
                               parts.offsets.data(), mpi_type(c.type), comm, request);
      });
    } else {
      send_in_pieces(comm, members, [&](int /*member*/) { return in; }, to);
    }
    to.unpack();
  }

  void all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    const staging from(*space_, c, members.size(), sent, members.self);
    const staging to(*space_, c, members.size(), received, members.self);
    from.pack();
    const bool fits = watch_->agree(c, std::max(from.length(), to.length())) <= max_count_;
    MPI_Comm comm = communicator_of(members);
    if (fits) {
      const mpi_layout& out = watch_->hold(0, narrowed(from));
      const mpi_layout& in = watch_->hold(1, narrowed(to));
      watch_->complete("MPI_Ialltoallv", [&](MPI_Request* request) {
        return MPI_Ialltoallv(from.data(), out.counts.data(), out.offsets.data(), mpi_type(c.type), to.data(),
                              in.counts.data(), in.offsets.data(), mpi_type(c.type), comm, request);
      });
    } else {
      send_in_pieces(comm, members, [&](int member) { return from.stretch(member); }, to);
    }
    to.unpack();
    const parcels kept = parcels_of(sent, members.self);
    const parcels places = parcels_of(received, members.self);
    for (std::size_t i = 0; i < kept.size(); ++i) copy(*space_, places[i].data, kept[i].data);
  }

  void check() override { watch_->check(); }

  error abandon(const error& cause) override { return watch_->abandon(cause); }

 private:
  static mpi_layout narrowed(const staging& parts) {
    return {{parts.counts().begin(), parts.counts().end()}, {parts.offsets().begin(), parts.offsets().end()}};
  }

  // Only after watch_->agree, which shows that the whole mesh is here to take part in the split.
  MPI_Comm communicator_of(const group& members) {
    communicator& comm = communicators_[members.axes];
    if (comm.get() == MPI_COMM_NULL) {
      check_mpi(MPI_Comm_split(watch_->everyone(), members.rank(0), members.self, comm.out()), "MPI_Comm_split");
    }
    return comm.get();
  }

  /// Calls visit(byte offset, element count) for each piece of a dense view.
  void in_pieces(const view& data, function_ref<void(index_t, int)> visit) const {
    for (index_t at = 0; at < data.size(); at += max_count_) {
      visit(at * bytes_of(data.type), static_cast<int>(std::min(max_count_, data.size() - at)));
    }
  }

  // Messages between two ranks arrive in the order they were sent, so the pieces need no tags.
  void send_in_pieces(MPI_Comm comm, const group& members, function_ref<view(int)> outgoing, const staging& to) {
    std::vector<MPI_Request> requests;
    for (int member = 0; member < members.size(); ++member) {
      const view incoming = to.stretch(member);
      in_pieces(incoming, [&](index_t at, int count) {
        check_mpi(
            MPI_Irecv(incoming.data + at, count, mpi_type(incoming.type), member, 0, comm, &requests.emplace_back()),
            "MPI_Irecv");
      });
      const view data = outgoing(member);
      in_pieces(data, [&](index_t at, int count) {
        check_mpi(MPI_Isend(data.data + at, count, mpi_type(data.type), member, 0, comm, &requests.emplace_back()),
                  "MPI_Isend");
      });
    }
    watch_->wait(requests);
  }

  std::unique_ptr<mpi_watch> watch_;
  executor* space_;
  index_t max_count_;
  std::map<axis_set, communicator> communicators_;
};

}  // namespace gshard::detail
