#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gshard/backend/guard.hpp"
#include "gshard/comm/mpi/progress.hpp"
#include "gshard/comm/mpi/watch.hpp"
#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

inline MPI_Datatype mpi_type(dtype type) {
#define GSHARD_ROW(x, id, T, A, name, safetensors, mpi, ...) mpi,
  return std::array{GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )}[static_cast<std::size_t>(type)];
#undef GSHARD_ROW
}

inline MPI_Op mpi_op(reduce_op op) { return std::array{MPI_SUM, MPI_MIN, MPI_MAX}[static_cast<std::size_t>(op)]; }

/// Ranks that are MPI processes. It uses MPI's non-blocking collectives, since a blocking one has no deadline. MPI
/// counts in `int`, so anything longer than `max_count` elements on any rank goes in pieces.
class mpi_transport final : public transport {
 public:
  /// Where the host cannot read tensors, MPI is given copies. One that is `gpu_aware` gets a tensor's own memory, but
  /// only to send and receive: Open MPI's non-blocking collectives would touch it from the host.
  mpi_transport(std::unique_ptr<mpi_watch> watch, executor& space, index_t max_count, bool gpu_aware)
      : watch_(std::move(watch)),
        space_(&space),
        max_count_(max_count),
        sends_from_device_(gpu_aware && !host_reads_tensors) {
    watch_->guard(space);
  }

  [[nodiscard]] const char* name() const override { return "MPI"; }

  void barrier(const call& c, const group& /*members*/) override { watch_->agree(c, 0); }

  void share(const call& c, const group& members, std::span<std::byte> bytes) override {
    std::vector<std::byte>& held = watch_->side(0).mirror;
    held.assign(bytes.begin(), bytes.end());
    MPI_Comm comm = enter(c, members, 0).first;
    watch_->complete("MPI_Ibcast", [&](MPI_Request* request) {
      return MPI_Ibcast(held.data(), static_cast<int>(held.size()), MPI_BYTE, 0, comm, request);
    });
    std::ranges::copy(held, bytes.begin());
  }

  void all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    // MPI_IN_PLACE must be the choice of every member or of none, and only some may have a buffer to donate.
    if (in.data != out.data) copy(*space_, out, in);
    const mpi_side& both = to_send(whole_of(out));
    MPI_Comm comm = enter(c, members, 0).first;
    in_pieces(c, out.size(), [&](index_t at, int count) {
      watch_->complete("MPI_Iallreduce", [&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, both.data + at, count, mpi_type(c.type), mpi_op(op), comm, request);
      });
    });
    deliver(both, whole_of(out));
  }

  void reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    const staging addends(*space_, c, members.size(), sent);
    addends.pack();
    const mpi_side& from = to_send(whole_of(addends, c), &addends);
    const mpi_side& to = to_receive(whole_of(out));
    const auto entered = enter(c, members, addends.length());
    if (entered.second) {
      watch_->complete("MPI_Ireduce_scatter", [&](MPI_Request* request) {
        return MPI_Ireduce_scatter(from.data, to.data, from.counts.data(), mpi_type(c.type), MPI_SUM, entered.first,
                                   request);
      });
    }
    for (int root = 0; !entered.second && root < members.size(); ++root) {
      in_pieces(c, addends.count(root), [&](index_t at, int count) {
        watch_->complete("MPI_Ireduce", [&](MPI_Request* request) {
          return MPI_Ireduce(stretch(from, addends, root) + at, root == members.self ? to.data + at : nullptr, count,
                             mpi_type(c.type), MPI_SUM, root, entered.first, request);
        });
      });
    }
    deliver(to, whole_of(out));
  }

  void all_gather(const call& c, const group& members, const view& in, parcels received) override {
    const staging parts(*space_, c, members.size(), received);
    const mpi_side& from = to_send(whole_of(in), nullptr, sends_from_device_);
    const mpi_side& to = to_receive(whole_of(parts, c), &parts, sends_from_device_);
    const auto entered = enter(c, members, parts.length());
    if (entered.second && !sends_from_device_) {
      watch_->complete("MPI_Iallgatherv", [&](MPI_Request* request) {
        return MPI_Iallgatherv(from.data, static_cast<int>(in.size()), mpi_type(c.type), to.data, to.counts.data(),
                               to.offsets.data(), mpi_type(c.type), entered.first, request);
      });
    } else {
      send_in_pieces(c, entered.first, [&](int /*member*/) { return std::pair(from.data, in.size()); }, to, parts);
    }
    deliver(to, whole_of(parts, c));
    parts.unpack();
  }

  void all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    trade(c, members, sent, received, nullptr);
  }

  void all_to_all_during(const call& c, const group& members, parcels sent, parcels received,
                         function_ref<void()> work) override {
    trade(c, members, sent, received, &work);
  }

  void check() override { watch_->check(); }
  void progress() override { watch_->progress(); }

  error abandon(const error& cause) override { return watch_->abandon(cause); }

 private:
  using memory = std::span<std::byte>;

  void trade(const call& c, const group& members, parcels sent, parcels received, const function_ref<void()>* work) {
    const staging outgoing(*space_, c, members.size(), sent, members.self);
    const staging incoming(*space_, c, members.size(), received, members.self);
    outgoing.pack();
    const mpi_side& from = to_send(whole_of(outgoing, c), &outgoing, sends_from_device_);
    const mpi_side& to = to_receive(whole_of(incoming, c), &incoming, sends_from_device_);
    const auto entered = enter(c, members, std::max(outgoing.length(), incoming.length()));
    if (entered.second && !sends_from_device_) {
      MPI_Request request = MPI_REQUEST_NULL;
      check_mpi(MPI_Ialltoallv(from.data, from.counts.data(), from.offsets.data(), mpi_type(c.type), to.data,
                               to.counts.data(), to.offsets.data(), mpi_type(c.type), entered.first, &request),
                "MPI_Ialltoallv");
      const std::exception_ptr fault = work != nullptr ? work_beside(request, *work) : nullptr;
      watch_->wait({&request, 1});
      if (fault) std::rethrow_exception(fault);
    } else {
      const auto part_for = [&](int member) {
        return std::pair(stretch(from, outgoing, member), outgoing.count(member));
      };
      send_in_pieces(c, entered.first, part_for, to, incoming);
      if (work != nullptr) (*work)();
    }
    deliver(to, whole_of(incoming, c));
    incoming.unpack();
    copy_own_parcels(*space_, members, sent, received);  // last, since it fills a gap that a delivery overwrites
  }

  static memory whole_of(const view& data) { return {data.data, static_cast<std::size_t>(data.bytes())}; }
  static memory whole_of(const staging& parts, const call& c) {
    return whole_of(view::dense(parts.data(), c.type, {parts.length()}));
  }

  static std::byte* stretch(const mpi_side& side, const staging& parts, int member) {
    return side.data + (parts.stretch(member).data - parts.data());
  }

  static const mpi_side& prepare(mpi_side& side, memory data, const staging* parts, bool on_device) {
    side.is_mirrored = !host_reads_tensors && !on_device;
    if (side.is_mirrored) side.mirror.resize(std::max<std::size_t>(data.size(), 1));
    side.data = side.is_mirrored ? side.mirror.data() : data.data();
    if (parts != nullptr) {
      side.counts.assign(parts->counts().begin(), parts->counts().end());
      side.offsets.assign(parts->offsets().begin(), parts->offsets().end());
    }
    return side;
  }

  /// MPI knows nothing of streams, so the data is finished when this returns.
  const mpi_side& to_send(memory data, const staging* parts = nullptr, bool on_device = false) {
    const mpi_side& side = prepare(watch_->side(0), data, parts, on_device);
    space_->fence();
    if (side.is_mirrored) space_->to_host(side.data, data.data(), std::ssize(data));
    return side;
  }

  const mpi_side& to_receive(memory data, const staging* parts = nullptr, bool on_device = false) {
    return prepare(watch_->side(1), data, parts, on_device);
  }

  void deliver(const mpi_side& side, memory data) {
    if (side.is_mirrored) space_->to_device(data.data(), side.data, std::ssize(data));
  }

  /// Waits for the whole mesh, and gives the group's communicator and whether every rank's `length` fits one call.
  std::pair<MPI_Comm, bool> enter(const call& c, const group& members, index_t length) {
    const bool fits = watch_->agree(c, length) <= max_count_;
    communicator& comm = communicators_[members.axes];
    if (comm.get() == MPI_COMM_NULL) {
      check_mpi(MPI_Comm_split(watch_->everyone(), members.rank(0), members.self, comm.out()), "MPI_Comm_split");
    }
    return {comm.get(), fits};
  }

  /// Calls visit(byte offset, element count) for each piece.
  void in_pieces(const call& c, index_t elements, function_ref<void(index_t, int)> visit) const {
    for (index_t at = 0; at < elements; at += max_count_) {
      visit(at * bytes_of(c.type), static_cast<int>(std::min(max_count_, elements - at)));
    }
  }

  // Messages between two ranks arrive in the order they were sent, so the pieces need no tags.
  void send_in_pieces(const call& c, MPI_Comm comm, function_ref<std::pair<std::byte*, index_t>(int)> part_for,
                      const mpi_side& to, const staging& incoming) {
    std::vector<MPI_Request> requests;
    for (int member = 0; member < std::ssize(incoming.counts()); ++member) {
      in_pieces(c, incoming.count(member), [&](index_t at, int count) {
        check_mpi(MPI_Irecv(unmarked(stretch(to, incoming, member)) + at, count, mpi_type(c.type), member, 0, comm,
                            &requests.emplace_back()),
                  "MPI_Irecv");
      });
      const auto part = part_for(member);
      in_pieces(c, part.second, [&](index_t at, int count) {
        check_mpi(
            MPI_Isend(unmarked(part.first) + at, count, mpi_type(c.type), member, 0, comm, &requests.emplace_back()),
            "MPI_Isend");
      });
    }
    watch_->wait(requests);
  }

  std::unique_ptr<mpi_watch> watch_;
  executor* space_;
  index_t max_count_;
  bool sends_from_device_;
  std::map<axis_set, communicator> communicators_;
};

}  // namespace gshard::detail
