#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "gshard/comm/nccl/communicators.hpp"
#include "gshard/comm/staging.hpp"
#include "gshard/comm/transport.hpp"

namespace gshard::detail {

/// A collective on a stream. One on the second stream is joined even if it is dropped, before the pool can hand its
/// memory out again.
class nccl_flight final : public flight {
 public:
  nccl_flight() = default;
  ~nccl_flight() override {
    try {
      if (join) join();
    } catch (...) {  // NOLINT(bugprone-empty-catch): a device's fault is thrown again by the next fence
    }
  }

  void finish() override {
    if (join) std::exchange(join, nullptr)();
    if (incoming) incoming->unpack();
  }

  std::optional<staging> outgoing;
  std::optional<staging> incoming;
  std::function<void()> join;
};

/// Collectives between GPUs, queued by NCCL or RCCL on the rank's stream, or on a second if they overlap. None waits
/// for the device. The hosts compare each call too, over threads or MPI, so that a rank that throws, stalls or strays
/// is named. They wait for the answer only when they would wait for the device. `Queue` gives the streams, and calls
/// its `on_wait` while its `fence` waits.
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

  flight_ptr barrier(const call& c, const group& members) override {
    check();
    return hosts_->barrier(c, members);
  }

  void share(const call& c, const group& members, std::span<std::byte> bytes) override {
    hosts_->share(c, members, bytes);
  }

  flight_ptr all_reduce(const call& c, const group& members, const view& in, const view& out, reduce_op op) override {
    const ncclRedOp_t reduction = op == reduce_op::sum ? ncclSum : op == reduce_op::min ? ncclMin : ncclMax;
    return launch(c, members, std::make_unique<nccl_flight>(), [&](ncclComm_t comm, stream on) {
      if (in.size() == 0) return ncclSuccess;
      return ncclAllReduce(in.data, out.data, count(in), number_type(in.type), reduction, comm, on);
    });
  }

  flight_ptr reduce_scatter(const call& c, const group& members, parcels sent, const view& out) override {
    auto work = std::make_unique<nccl_flight>();
    const staging& addends = work->outgoing.emplace(*space_, c, members.size(), sent);
    addends.pack();
    const ncclDataType_t type = number_type(c.type);
    return launch(c, members, std::move(work), [&](ncclComm_t comm, stream on) {
      if (is_even(addends)) return ncclReduceScatter(addends.data(), out.data, count(out), type, ncclSum, comm, on);
      return for_members(members, [&](int root) {
        const view part = addends.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclReduce(part.data, out.data, count(part), type, ncclSum, root, comm, on);
      });
    });
  }

  flight_ptr all_gather(const call& c, const group& members, const view& in, parcels received) override {
    auto work = std::make_unique<nccl_flight>();
    const staging& to = work->incoming.emplace(*space_, c, members.size(), received);
    return launch(c, members, std::move(work), [&](ncclComm_t comm, stream on) {
      if (is_even(to)) return ncclAllGather(in.data, to.data(), bytes(in), ncclUint8, comm, on);
      return for_members(members, [&](int root) {
        const view part = to.stretch(root);
        if (part.size() == 0) return ncclSuccess;
        return ncclBroadcast(in.data, part.data, bytes(part), ncclUint8, root, comm, on);
      });
    });
  }

  flight_ptr all_to_all(const call& c, const group& members, parcels sent, parcels received) override {
    auto work = std::make_unique<nccl_flight>();
    const staging& from = work->outgoing.emplace(*space_, c, members.size(), sent, members.self);
    const staging& to = work->incoming.emplace(*space_, c, members.size(), received, members.self);
    from.pack();
    copy_own_parcels(*space_, members, sent, received);
    return launch(c, members, std::move(work), [&](ncclComm_t comm, stream on) {
      return for_members(members, [&](int peer) {
        const view out = from.stretch(peer);
        const view in = to.stretch(peer);
        ncclResult_t result = ncclSuccess;
        if (out.size() > 0) result = ncclSend(out.data, bytes(out), ncclUint8, peer, comm, on);
        if (in.size() == 0 || result != ncclSuccess) return result;
        return ncclRecv(in.data, bytes(in), ncclUint8, peer, comm, on);
      });
    });
  }

  void check() override {
    links_->check();
    hosts_->check();
  }

  void progress() override {
    links_->check();
    await_comparisons(0);
    hosts_->progress();
  }

  void close() override {
    join_second_stream();
    queue_->fence();
    links_->close();
    hosts_->close();
  }

  error abandon(const error& cause) override {
    drain_or_abort();
    links_->abort();
    return hosts_->abandon(cause);
  }

 private:
  using stream = decltype(std::declval<Queue&>().stream());

  /// No two collectives run at once, since two communicators' kernels could then wait for each other.
  flight_ptr launch(const call& c, const group& members, std::unique_ptr<nccl_flight> work,
                    function_ref<ncclResult_t(ncclComm_t, stream)> start) {
    enter(c, members);
    if (!c.overlaps) join_second_stream();
    const stream on = c.overlaps ? queue_->fork() : queue_->stream();
    links_->run(members.axes, c.name, [&](ncclComm_t& comm) { return start(comm, on); }, [this] { await_hosts(); });
    if (c.overlaps) join_latest_ = work->join = queue_->joiner();
    links_->expect_end(queue_->mark(on));
    // Threads share the driver's locks. One that took them, say to allocate, before another had launched its half of a
    // collective could wait for that collective for ever.
    if (std::string_view(hosts_->name()) == "threads") compare(c, members);
    return work;
  }

  void join_second_stream() {
    if (join_latest_) std::exchange(join_latest_, nullptr)();
  }

  void compare(call c, const group& members) {
    constexpr std::size_t most_unanswered = 64;
    c.arguments += std::exchange(c.overlaps, true) ? 1 : 0;
    if (flight_ptr answer = barrier(c, members)) comparisons_.push_back(std::move(answer));
    await_comparisons(hosts_->moves_unattended() ? most_unanswered : 0);
  }

  void await_comparisons(std::size_t left) {
    for (; comparisons_.size() > left; comparisons_.pop_front()) comparisons_.front()->finish();
  }

  /// While NCCL has yet to queue a call, which takes long only if it must connect, or a peer has made another.
  void await_hosts() {
    hosts_->progress();
    if (++idle_turns_ % 4096 == 0) await_comparisons(0);
  }

  static std::size_t count(const view& data) { return static_cast<std::size_t>(data.size()); }
  static std::size_t bytes(const view& data) { return static_cast<std::size_t>(data.bytes()); }

  static ncclDataType_t number_type(dtype type) {
#define GSHARD_ROW(x, id, T, A, name, safetensors, nccl, ...) nccl,
    constexpr std::array types{GSHARD_DETAIL_ELEMENT_TYPES(GSHARD_ROW, )};
#undef GSHARD_ROW
    return types[static_cast<std::size_t>(type)];
  }

  /// Every member finds the same, since each knows the sizes of all the parts.
  static bool is_even(const staging& parts) {
    return parts.count(0) > 0 && std::ranges::all_of(parts.counts(), [&](index_t n) { return n == parts.count(0); });
  }

  void enter(const call& c, const group& members) {
    compare(c, members);
    if (links_->has(members.axes)) return;
    static_cast<void>(queue_->stream());  // selects the device, to which the communicator is bound
    ncclUniqueId id{};
    if (const ncclResult_t made = members.self == 0 ? ncclGetUniqueId(&id) : ncclSuccess; made != ncclSuccess)
      fail(error_kind::backend, "ncclGetUniqueId: ", ncclGetErrorString(made));
    await_comparisons(0);
    share(c, members, std::as_writable_bytes(std::span(&id, 1)));
    links_->connect(members, id, [this] { hosts_->progress(); });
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

  // The others need this rank's part in whatever is queued.
  void drain_or_abort() noexcept {
    try {
      join_second_stream();
      queue_->fence();
    } catch (...) {
      links_->abort();
    }
  }

  std::unique_ptr<transport> hosts_;
  executor* space_;
  Queue* queue_;
  std::shared_ptr<nccl_communicators> links_;
  std::deque<flight_ptr> comparisons_;
  std::function<void()> join_latest_;
  unsigned idle_turns_ = 0;
};

}  // namespace gshard::detail
