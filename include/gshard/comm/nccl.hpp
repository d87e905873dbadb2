#pragma once

#ifdef GSHARD_HAS_RCCL
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// Collectives between GPUs, queued on the rank's stream by NCCL or RCCL; none waits for the device. The hosts still
/// compare each call first, over threads or MPI, so a rank that throws, stalls or strays is named before anything that
/// could hang is queued. `Queue` gives the streams, and calls its `watchdog` while its `fence` waits.
template <class Queue>
class nccl_transport final : public transport {
 public:
  nccl_transport(std::unique_ptr<transport> hosts, executor& space, Queue& queue, int rank, seconds timeout)
      : hosts_(std::move(hosts)), space_(&space), queue_(&queue), rank_(rank) {
    queue.watchdog = [this, timeout](seconds waited) {
      hosts_->check();
      poll();
      if (waited > timeout) {
        give_up({error_kind::timeout, text("rank ", rank_, "'s GPU stalled: it waited ", timeout.count(),
                                           " s (GSHARD_TIMEOUT), and its last collective was ", last_collective_)});
      }
    };
  }

  ~nccl_transport() override {
    drain_or_abort();
    queue_->watchdog = nullptr;
    for (const auto& entry : communicators_) ncclCommDestroy(entry.second);
  }

  [[nodiscard]] const char* name() const override { return "NCCL"; }

  void barrier(const call& c, const group& members) override {
    check();
    hosts_->barrier(c, members);
  }

  void share(const call& c, const group& members, std::span<std::byte> bytes) override {
    hosts_->share(c, members, bytes);
  }

  void all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    ncclComm_t comm = enter(c, members);
    const ncclRedOp_t reduction = op == reduce_op::sum ? ncclSum : op == reduce_op::min ? ncclMin : ncclMax;
    if (in.size() > 0)
      expect(ncclAllReduce(in.data, out.data, count(in), number_type(in.type), reduction, comm, queue_->stream()),
             "ncclAllReduce");
    leave(c, members);
  }

  void reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    const staging addends(*space_, c, members.size(), sent);
    addends.pack();
    ncclComm_t comm = enter(c, members);
    const ncclDataType_t type = number_type(c.type);
    if (is_even(addends)) {
      expect(ncclReduceScatter(addends.data(), out.data, count(out), type, ncclSum, comm, queue_->stream()),
             "ncclReduceScatter");
    } else {
      for_members(members, [&](int root) {
        const view part = addends.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclReduce(part.data, out.data, count(part), type, ncclSum, root, comm, queue_->stream());
      });
    }
    leave(c, members);
  }

  void all_gather(const call& c, const group& members, const view& in, parcels received) override {
    const staging to(*space_, c, members.size(), received);
    ncclComm_t comm = enter(c, members);
    if (is_even(to)) {
      expect(ncclAllGather(in.data, to.data(), bytes(in), ncclUint8, comm, queue_->stream()), "ncclAllGather");
    } else {
      for_members(members, [&](int root) {
        const view part = to.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclBroadcast(in.data, part.data, bytes(part), ncclUint8, root, comm, queue_->stream());
      });
    }
    leave(c, members);
    to.unpack();
  }

  void all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    trade(c, members, sent, received, nullptr);
  }

  void all_to_all_during(const call& c, const group& members, parcels sent, parcels received,
                         function_ref<void()> work) override {
    trade(c, members, sent, received, &work);
  }

  void check() override {
    if (fault_) throw error(*fault_);
    hosts_->check();
  }

  error abandon(const error& cause) override {
    drain_or_abort();
    return hosts_->abandon(cause);
  }

 private:
  /// With `work`, the transfer goes on a second stream.
  void trade(const call& c, const group& members, parcels sent, parcels received, const function_ref<void()>* work) {
    const staging from(*space_, c, members.size(), sent, members.self);
    const staging to(*space_, c, members.size(), received, members.self);
    from.pack();
    ncclComm_t comm = enter(c, members);
    const auto stream = work != nullptr ? queue_->fork() : queue_->stream();
    for_members(members, [&](int peer) {
      const view out = from.stretch(peer);
      const view in = to.stretch(peer);
      ncclResult_t result = ncclSuccess;
      if (out.size() > 0) result = ncclSend(out.data, bytes(out), ncclUint8, peer, comm, stream);
      if (in.size() == 0 || result != ncclSuccess) return result;
      return ncclRecv(in.data, bytes(in), ncclUint8, peer, comm, stream);
    });
    std::exception_ptr fault;
    try {
      leave(c, members);
      if (work != nullptr) (*work)();
    } catch (...) {
      fault = std::current_exception();
    }
    if (work != nullptr) queue_->join();  // before the pool can hand the parcels' memory out again
    if (fault) std::rethrow_exception(fault);
    to.unpack();
    copy_own_parcels(*space_, members, sent, received);
  }

  static std::size_t count(const view& data) { return static_cast<std::size_t>(data.size()); }
  static std::size_t bytes(const view& data) { return static_cast<std::size_t>(data.bytes()); }

  static ncclDataType_t number_type(dtype type) {
    if (type == dtype::f32) return ncclFloat32;
    if (type == dtype::f64) return ncclFloat64;
    return type == dtype::i32 ? ncclInt32 : ncclInt64;
  }

  /// Every member finds the same, since each knows the sizes of all the parts.
  static bool is_even(const staging& parts) {
    return parts.count(0) > 0 && std::ranges::all_of(parts.counts(), [&](index_t n) { return n == parts.count(0); });
  }

  ncclComm_t enter(const call& c, const group& members) {
    poll();
    barrier(c, members);
    last_collective_ = c.name;
    if (const auto known = communicators_.find(members.axes); known != communicators_.end()) return known->second;
    static_cast<void>(queue_->stream());  // selects the device, to which the communicator is bound
    ncclUniqueId id{};
    if (members.self == 0) expect(ncclGetUniqueId(&id), "ncclGetUniqueId");
    share(c, members, std::as_writable_bytes(std::span(&id, 1)));
    ncclComm_t comm = nullptr;
    expect(ncclCommInitRank(&comm, members.size(), id, members.self), "ncclCommInitRank");
    return communicators_[members.axes] = comm;
  }

  /// One call per member, all in one NCCL group so that none waits for another.
  template <class Call>
  void for_members(const group& members, Call queue_call) {
    expect(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t result = ncclSuccess;
    for (int member = 0; member < members.size() && result == ncclSuccess; ++member) result = queue_call(member);
    const ncclResult_t ended = ncclGroupEnd();
    expect(result != ncclSuccess ? result : ended, "a group of NCCL calls");
  }

  void poll() {
    ncclResult_t state = ncclSuccess;
    for (auto entry = communicators_.begin(); entry != communicators_.end() && state == ncclSuccess; ++entry) {
      if (const ncclResult_t result = ncclCommGetAsyncError(entry->second, &state); result != ncclSuccess)
        state = result;
    }
    expect(state, "NCCL, in the background");
  }

  void expect(ncclResult_t result, const char* what) {
    if (result == ncclSuccess) return;
    give_up({error_kind::backend,
             text(what, ": ", ncclGetErrorString(result), " on rank ", rank_, ", at or after ", last_collective_)});
  }

  [[noreturn]] void give_up(const error& fault) {
    fault_ = fault;
    abort_communicators();
    throw error(fault);
  }

  // All ranks agreed on whatever is queued, and the others need this one's part in it.
  void drain_or_abort() noexcept {
    try {
      queue_->fence();
    } catch (...) {
      abort_communicators();
    }
  }

  // All at once, because an abort waits for the device, which another communicator's kernel may be holding.
  void abort_communicators() {
    std::vector<std::thread> aborts;
    for (const auto& entry : std::exchange(communicators_, {})) aborts.emplace_back(ncclCommAbort, entry.second);
    for (std::thread& abort : aborts) abort.join();
  }

  // Threads share the driver's locks. One that took them, say to allocate, before another had launched its half of a
  // collective could wait for that collective for ever.
  void leave(const call& c, const group& members) {
    if (std::string_view(hosts_->name()) == "threads") hosts_->barrier(c, members);
  }

  std::unique_ptr<transport> hosts_;
  executor* space_;
  Queue* queue_;
  int rank_;
  const char* last_collective_ = "the start";
  std::map<axis_set, ncclComm_t> communicators_;
  std::optional<error> fault_;
};

}  // namespace gshard::detail
