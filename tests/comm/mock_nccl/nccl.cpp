#include "nccl.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <gshard/backend/guard.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "stream.hpp"

namespace mock {

/// What a communicator shares with its queued work, which may outlive it.
struct work_state {
  std::atomic<int> unfinished = 0;
  std::atomic<bool> aborted = false;
};

}  // namespace mock

struct ncclComm {
  int id;
  int size;
  int rank;
  int meetings = 1;   // the connection, and then the teardown; each is in progress until all members have come to it
  int polls_due = 0;  // before the last call counts as queued
  std::shared_ptr<mock::work_state> work = std::make_shared<mock::work_state>();
};

std::atomic<int> mock_nccl_failing = -1;
std::atomic<int> mock_nccl_absent = -1;
std::atomic<int> mock_nccl_destroys = 0;
std::atomic<int> mock_nccl_aborts = 0;

namespace mock {
namespace {

using gshard::detail::unmarked;
using message = std::vector<std::byte>;
using mailbox_key = std::array<int, 3>;  // communicator, sender and receiver

std::mutex post_office;
std::condition_variable delivered;
std::map<mailbox_key, std::deque<message>> mailboxes;
std::map<std::array<int, 2>, int> arrivals;  // by communicator and meeting

struct queued_send {
  mailbox_key mailbox;
  const std::byte* data;
  std::size_t bytes;
};

struct queued_receive {
  mailbox_key mailbox;
  std::size_t bytes;
  std::function<void(const message&)> store;
};

/// The calls of one group, which are one operation on a stream.
struct call_group {
  ncclComm_t comm = nullptr;
  stream* target = nullptr;
  std::vector<queued_send> sends;
  std::deque<queued_receive> receives;
};

thread_local int open_groups = 0;
thread_local call_group collected;

std::size_t bytes_in(std::size_t count, ncclDataType_t type) {
  return count * std::array<std::size_t, 8>{1, 4, 8, 4, 8, 1, 2, 2}.at(type);
}

void post(const queued_send& sent) {
  const std::scoped_lock lock(post_office);
  mailboxes[sent.mailbox].emplace_back(sent.data, sent.data + sent.bytes);
  delivered.notify_all();
}

/// Gives up soon, so that the rank can look for errors as it does while it waits for a GPU.
std::optional<message> take(const queued_receive& expected) {
  std::unique_lock lock(post_office);
  std::deque<message>& box = mailboxes[expected.mailbox];
  if (!delivered.wait_for(lock, std::chrono::milliseconds(10), [&] { return !box.empty(); })) return std::nullopt;
  message taken = std::move(box.front());
  box.pop_front();
  CHECK(taken.size() == expected.bytes);
  taken.resize(expected.bytes);
  return taken;
}

/// All sends go first, so that no member waits for another, and a result may overwrite its input.
bool run_group(call_group& calls, work_state& work) {
  if (work.aborted) return true;
  for (const queued_send& sent : std::exchange(calls.sends, {})) post(sent);
  for (; !calls.receives.empty(); calls.receives.pop_front()) {
    const std::optional<message> arrived = take(calls.receives.front());
    if (!arrived) return false;
    calls.receives.front().store(*arrived);
  }
  --work.unfinished;
  return true;
}

bool is_in_progress(ncclComm_t comm) {
  const std::scoped_lock lock(post_office);
  return comm->polls_due > 0 || arrivals[{comm->id, comm->meetings}] < comm->size;
}

ncclResult_t arrive(ncclComm_t comm) {
  const std::scoped_lock lock(post_office);
  if (comm->rank != mock_nccl_absent) ++arrivals[{comm->id, comm->meetings}];
  return ncclInProgress;
}

/// Adds a call's sends and receives to the open group, or to a group of its own.
ncclResult_t add_call(ncclComm_t comm, stream* target, const std::function<void()>& add) {
  CHECK(!is_in_progress(comm));
  CHECK_MESSAGE(!target->may_overtake_kernels, "the stream is not ordered after the kernels before this call");
  CHECK_MESSAGE((collected.comm == nullptr || (collected.comm == comm && collected.target == target)),
                "the stand-in takes one communicator and one stream in a group");
  ncclGroupStart();
  collected.comm = comm;
  collected.target = target;
  add();
  return ncclGroupEnd();
}

/// `add` is called for each member, with the offset of its part in a buffer of parts of so many bytes.
ncclResult_t add_for_each_root(ncclComm_t comm, stream* target, std::size_t bytes,
                               const std::function<void(int, std::size_t)>& add) {
  return add_call(comm, target, [&] {
    for (int root = 0; root < comm->size; ++root) add(root, static_cast<std::size_t>(root) * bytes);
  });
}

void add_send(ncclComm_t comm, int peer, const void* in, std::size_t bytes) {
  collected.sends.push_back({{comm->id, comm->rank, peer}, static_cast<const std::byte*>(unmarked(in)), bytes});
}

void add_receive(ncclComm_t comm, int peer, void* out, std::size_t bytes) {
  const auto store = [to = static_cast<std::byte*>(unmarked(out))](const message& m) { std::ranges::copy(m, to); };
  collected.receives.push_back({{comm->id, peer, comm->rank}, bytes, store});
}

template <class T>
void reduce_into(void* out, const message& operand, ncclRedOp_t op) {
  T* totals = static_cast<T*>(unmarked(out));
  for (std::size_t i = 0; i < operand.size() / sizeof(T); ++i) {
    T value{};
    std::memcpy(&value, operand.data() + i * sizeof(T), sizeof(T));
    if (op == ncclSum) totals[i] += value;
    if (op == ncclMin) totals[i] = std::min(totals[i], value);
    if (op == ncclMax) totals[i] = std::max(totals[i], value);
  }
}

void add_reduction(ncclComm_t comm, int root, const void* in, void* out, std::size_t count, ncclDataType_t type,
                   ncclRedOp_t op) {
  const std::size_t bytes = bytes_in(count, type);
  add_send(comm, root, in, bytes);
  if (comm->rank != root) return;
  const std::array reducers{reduce_into<std::int32_t>, reduce_into<std::int64_t>, reduce_into<float>,
                            reduce_into<double>};
  const auto store = [out, op, reducer = reducers.at(type - ncclInt32)](const message& m) { reducer(out, m, op); };
  add_receive(comm, 0, out, bytes);
  for (int peer = 1; peer < comm->size; ++peer) collected.receives.push_back({{comm->id, peer, root}, bytes, store});
}

void add_broadcast(ncclComm_t comm, int root, const void* in, void* out, std::size_t bytes) {
  for (int peer = 0; comm->rank == root && peer < comm->size; ++peer) add_send(comm, peer, in, bytes);
  add_receive(comm, root, out, bytes);
}

}  // namespace
}  // namespace mock

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "remote process exited"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static std::atomic<int> issued = 0;
  id->number = ++issued;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  CHECK(id.number > 0);
  CHECK(config->blocking == 0);
  *comm = new ncclComm{id.number, size, rank};
  return mock::arrive(*comm);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  CHECK(!mock::is_in_progress(comm));
  ++comm->meetings;
  return mock::arrive(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  CHECK((comm->meetings == 2 && !mock::is_in_progress(comm)));  // or the real one could wait for ever
  CHECK_MESSAGE(comm->work->unfinished == 0, "a communicator was destroyed before its streams had run");
  ++mock_nccl_destroys;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->work->aborted = true;
  ++mock_nccl_aborts;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->rank == mock_nccl_failing ? ncclRemoteError
           : mock::is_in_progress(comm)    ? ncclInProgress
                                           : ncclSuccess;
  comm->polls_due = std::max(comm->polls_due - 1, 0);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++mock::open_groups;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--mock::open_groups > 0 || mock::collected.comm == nullptr) return ncclSuccess;
  mock::call_group calls = std::exchange(mock::collected, {});
  calls.comm->polls_due = 2;
  ++calls.comm->work->unfinished;
  calls.target->push([calls, work = calls.comm->work]() mutable { return mock::run_group(calls, *work); });
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      mock::stream* stream) {
  return mock::add_call(comm, stream, [&] { mock::add_send(comm, peer, in, mock::bytes_in(count, type)); });
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      mock::stream* stream) {
  return mock::add_call(comm, stream, [&] { mock::add_receive(comm, peer, out, mock::bytes_in(count, type)); });
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           mock::stream* stream) {
  return mock::add_call(comm, stream, [&] { mock::add_broadcast(comm, root, in, out, mock::bytes_in(count, type)); });
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           mock::stream* stream) {
  const std::size_t bytes = mock::bytes_in(count, type);
  return mock::add_for_each_root(comm, stream, bytes, [&](int root, std::size_t offset) {
    mock::add_broadcast(comm, root, in, static_cast<std::byte*>(out) + offset, bytes);
  });
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, mock::stream* stream) {
  return mock::add_call(comm, stream, [&] { mock::add_reduction(comm, root, in, out, count, type, op); });
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, mock::stream* stream) {
  return mock::add_for_each_root(comm, stream, 0, [&](int root, std::size_t /*offset*/) {
    mock::add_reduction(comm, root, in, out, count, type, op);
  });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, mock::stream* stream) {
  return mock::add_for_each_root(comm, stream, mock::bytes_in(count, type), [&](int root, std::size_t offset) {
    mock::add_reduction(comm, root, static_cast<const std::byte*>(in) + offset, out, count, type, op);
  });
}
