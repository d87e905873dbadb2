#include "nccl.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <gshard/backend/guard.hpp>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

struct ncclComm {
  int id;
  int size;
  int rank;
  int meetings = 1;   // the connection, and then the teardown; each is in progress until all members have come to it
  int polls_due = 0;  // before the last call counts as queued
};

std::atomic<int> mock_nccl_failing = -1;
std::atomic<int> mock_nccl_absent = -1;
std::atomic<int> mock_nccl_destroys = 0;
std::atomic<int> mock_nccl_aborts = 0;

namespace mock {
namespace {

using gshard::detail::unmarked;
using message = std::vector<std::byte>;

std::mutex post_office;
std::condition_variable delivered;
std::map<std::array<int, 3>, std::deque<message>> mailboxes;  // by communicator, sender and receiver
std::map<std::array<int, 2>, int> arrivals;                   // by communicator and meeting
thread_local ncclComm_t grouped = nullptr;
thread_local bool in_group = false;
thread_local std::vector<std::function<void()>> deferred;

std::size_t bytes_in(std::size_t count, ncclDataType_t type) {
  return count * std::array<std::size_t, 5>{1, 4, 8, 4, 8}.at(type);
}

message take(ncclComm_t comm, int sender, std::size_t bytes) {
  std::unique_lock lock(post_office);
  std::deque<message>& box = mailboxes[{comm->id, sender, comm->rank}];
  delivered.wait(lock, [&] { return !box.empty(); });
  message taken = std::move(box.front());
  box.pop_front();
  CHECK(taken.size() == bytes);
  taken.resize(bytes);
  return taken;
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

ncclResult_t at_end_of_group(const std::function<void()>& receive) {
  if (in_group) {
    deferred.push_back(receive);
  } else {
    receive();
  }
  return ncclSuccess;
}

template <class T>
void reduce_into(void* out, std::size_t count, ncclRedOp_t op, ncclComm_t comm) {
  T* totals = static_cast<T*>(unmarked(out));
  for (int sender = 0; sender < comm->size; ++sender) {
    std::vector<T> values(count);
    std::memcpy(values.data(), take(comm, sender, count * sizeof(T)).data(), count * sizeof(T));
    for (std::size_t i = 0; i < count; ++i) {
      const T before = sender == 0 ? values[i] : totals[i];
      totals[i] = op == ncclMin   ? std::min(before, values[i])
                  : op == ncclMax ? std::max(before, values[i])
                  : sender == 0   ? before
                                  : before + values[i];
    }
  }
}

template <class Call>
ncclResult_t for_each_root(ncclComm_t comm, Call call) {
  ncclGroupStart();
  for (int root = 0; root < comm->size; ++root) call(root, static_cast<std::size_t>(root));
  return ncclGroupEnd();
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
  ++mock_nccl_destroys;
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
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
  mock::in_group = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  mock::in_group = false;
  for (const auto& receive : std::exchange(mock::deferred, {})) receive();
  if (mock::grouped == nullptr) return ncclSuccess;
  std::exchange(mock::grouped, nullptr)->polls_due = 2;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      int /*stream*/) {
  CHECK(!mock::is_in_progress(comm));
  if (mock::in_group) mock::grouped = comm;
  const auto* bytes = static_cast<const std::byte*>(mock::unmarked(in));
  const std::scoped_lock lock(mock::post_office);
  mock::mailboxes[{comm->id, comm->rank, peer}].emplace_back(bytes, bytes + mock::bytes_in(count, type));
  mock::delivered.notify_all();
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm, int /*stream*/) {
  return mock::at_end_of_group([=] {
    std::ranges::copy(mock::take(comm, peer, mock::bytes_in(count, type)),
                      static_cast<std::byte*>(mock::unmarked(out)));
  });
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           int stream) {
  for (int peer = 0; comm->rank == root && peer < comm->size; ++peer) ncclSend(in, count, type, peer, comm, stream);
  return ncclRecv(out, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           int stream) {
  return mock::for_each_root(comm, [&](int root, std::size_t i) {
    ncclBroadcast(in, static_cast<std::byte*>(out) + i * mock::bytes_in(count, type), count, type, root, comm, stream);
  });
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, int stream) {
  ncclSend(in, count, type, root, comm, stream);
  if (comm->rank != root) return ncclSuccess;
  const std::array reducers{mock::reduce_into<std::int32_t>, mock::reduce_into<std::int64_t>, mock::reduce_into<float>,
                            mock::reduce_into<double>};
  return mock::at_end_of_group([=] { reducers.at(type - ncclInt32)(out, count, op, comm); });
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, int stream) {
  return mock::for_each_root(
      comm, [&](int root, std::size_t /*i*/) { ncclReduce(in, out, count, type, op, root, comm, stream); });
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, int stream) {
  return mock::for_each_root(comm, [&](int root, std::size_t i) {
    ncclReduce(static_cast<const std::byte*>(in) + i * mock::bytes_in(count, type), out, count, type, op, root, comm,
               stream);
  });
}
