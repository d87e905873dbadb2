#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>

#include "gshard/comm/nccl/communicators.hpp"
#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// Collectives between GPUs, queued on the rank's stream by NCCL or RCCL; none waits for the device. The hosts still
/// compare each call first, over threads or MPI, so a rank that throws, stalls or strays is named before anything that
/// could hang is queued. `Queue` gives the streams, and calls its `on_wait` while its `fence` waits.
template <class Queue>
class nccl_transport final : public transport {
 public:
  nccl_transport(std::unique_ptr<transport> hosts, executor& space, Queue& queue,
                 std::shared_ptr<nccl_communicators> links)
      : hosts_(std::move(hosts)), space_(&space), queue_(&queue), links_(std::move(links)) {
    queue.on_wait = [this] { progress(); };
  }

  ~nccl_transport() override {
    drain_or_abort();
    queue_->on_wait = nullptr;
    links_->stop_watching();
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
    enter(c, members);
    const ncclRedOp_t reduction = op == reduce_op::sum ? ncclSum : op == reduce_op::min ? ncclMin : ncclMax;
    const auto stream = queue_->stream();
    queue_on(stream, c, members, [&](ncclComm_t comm) {
      if (in.size() == 0) return ncclSuccess;
      return ncclAllReduce(in.data, out.data, count(in), number_type(in.type), reduction, comm, stream);
    });
  }

  void reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    const staging addends(*space_, c, members.size(), sent);
    addends.pack();
    enter(c, members);
    const ncclDataType_t type = number_type(c.type);
    const auto stream = queue_->stream();
    queue_on(stream, c, members, [&](ncclComm_t comm) {
      if (is_even(addends)) return ncclReduceScatter(addends.data(), out.data, count(out), type, ncclSum, comm, stream);
      return for_members(members, [&](int root) {
        const view part = addends.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclReduce(part.data, out.data, count(part), type, ncclSum, root, comm, stream);
      });
    });
  }

  void all_gather(const call& c, const group& members, const view& in, parcels received) override {
    const staging to(*space_, c, members.size(), received);
    enter(c, members);
    const auto stream = queue_->stream();
    queue_on(stream, c, members, [&](ncclComm_t comm) {
      if (is_even(to)) return ncclAllGather(in.data, to.data(), bytes(in), ncclUint8, comm, stream);
      return for_members(members, [&](int root) {
        const view part = to.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclBroadcast(in.data, part.data, bytes(part), ncclUint8, root, comm, stream);
      });
    });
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
    links_->check();
    hosts_->check();
  }

  void progress() override {
    links_->check();
    hosts_->progress();
  }

  void close() override {
    queue_->fence();
    links_->close();
  }

  error abandon(const error& cause) override {
    drain_or_abort();
    links_->abort();
    return hosts_->abandon(cause);
  }

 private:
  /// With `work`, the transfer goes on a second stream.
  void trade(const call& c, const group& members, parcels sent, parcels received, const function_ref<void()>* work) {
    const staging from(*space_, c, members.size(), sent, members.self);
    const staging to(*space_, c, members.size(), received, members.self);
    from.pack();
    enter(c, members);
    const auto stream = work != nullptr ? queue_->fork() : queue_->stream();
    const auto send_and_receive = [&](ncclComm_t comm) {
      return for_members(members, [&](int peer) {
        const view out = from.stretch(peer);
        const view in = to.stretch(peer);
        ncclResult_t result = ncclSuccess;
        if (out.size() > 0) result = ncclSend(out.data, bytes(out), ncclUint8, peer, comm, stream);
        if (in.size() == 0 || result != ncclSuccess) return result;
        return ncclRecv(in.data, bytes(in), ncclUint8, peer, comm, stream);
      });
    };
    std::exception_ptr fault;
    try {
      queue_on(stream, c, members, send_and_receive);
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
#define GSHARD_ROW(x, id, T, A, name, safetensors, mpi, nccl, ...) nccl,
    constexpr std::array types{GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )};
#undef GSHARD_ROW
    return types[static_cast<std::size_t>(type)];
  }

  /// Every member finds the same, since each knows the sizes of all the parts.
  static bool is_even(const staging& parts) {
    return parts.count(0) > 0 && std::ranges::all_of(parts.counts(), [&](index_t n) { return n == parts.count(0); });
  }

  void enter(const call& c, const group& members) {
    barrier(c, members);
    if (links_->has(members.axes)) return;
    static_cast<void>(queue_->stream());  // selects the device, to which the communicator is bound
    ncclUniqueId id{};
    if (const ncclResult_t made = members.self == 0 ? ncclGetUniqueId(&id) : ncclSuccess; made != ncclSuccess)
      fail(error_kind::backend, "ncclGetUniqueId: ", ncclGetErrorString(made));
    share(c, members, std::as_writable_bytes(std::span(&id, 1)));
    links_->connect(members, id, [this] { hosts_->progress(); });
  }

  template <class Stream>
  void queue_on(Stream stream, const call& c, const group& members, function_ref<ncclResult_t(ncclComm_t&)> start) {
    links_->run(members.axes, c.name, start, [this] { hosts_->progress(); });
    links_->expect_end(queue_->mark(stream));
    // Threads share the driver's locks. One that took them, say to allocate, before another had launched its half of a
    // collective could wait for that collective for ever.
    if (std::string_view(hosts_->name()) == "threads") hosts_->barrier(c, members);
  }

  /// One call per member, all in one NCCL group so that none waits for another.
  template <class Call>
  static ncclResult_t for_members(const group& members, Call queue_call) {
    ncclResult_t result = ncclGroupStart();
    if (result != ncclSuccess) return result;
    for (int member = 0; member < members.size() && result == ncclSuccess; ++member) result = queue_call(member);
    const ncclResult_t ended = ncclGroupEnd();
    return result != ncclSuccess ? result : ended;
  }

  // All ranks agreed on whatever is queued, and the others need this one's part in it.
  void drain_or_abort() noexcept {
    try {
      queue_->fence();
    } catch (...) {
      links_->abort();
    }
  }

  std::unique_ptr<transport> hosts_;
  executor* space_;
  Queue* queue_;
  std::shared_ptr<nccl_communicators> links_;
};

}  // namespace gshard::detail
