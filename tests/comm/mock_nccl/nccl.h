#pragma once

// A stand-in for the part of NCCL that gshard calls, between threads and on host memory. As in NCCL, a call only
// queues work on its stream, and the buffers are read and written when that work runs. It shows that the transport asks
// for the right data to move at the right point in the right stream, and nothing about NCCL itself.

#include <atomic>
#include <cstddef>

#define NCCL_VERSION_CODE 21400

// NOLINTBEGIN(performance-enum-size): NCCL's own are plain enumerations
enum ncclResult_t { ncclSuccess, ncclRemoteError, ncclInProgress };
enum ncclDataType_t { ncclUint8, ncclInt32, ncclInt64, ncclFloat32, ncclFloat64, ncclInt8, ncclFloat16, ncclBfloat16 };
enum ncclRedOp_t { ncclSum, ncclMin, ncclMax };
// NOLINTEND(performance-enum-size)

namespace mock {
class stream;
}  // namespace mock

struct ncclUniqueId {
  int number;
};
struct ncclConfig_t {
  int blocking;
};
#define NCCL_CONFIG_INITIALIZER {1}
struct ncclComm;
using ncclComm_t = ncclComm*;

/// The member whose communicators report an error, and the one that never connects, or -1.
extern std::atomic<int> mock_nccl_failing;
extern std::atomic<int> mock_nccl_absent;
/// How many communicators any thread has aborted, and has destroyed.
extern std::atomic<int> mock_nccl_aborts;
extern std::atomic<int> mock_nccl_destroys;

const char* ncclGetErrorString(ncclResult_t result);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, mock::stream* stream);
ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, mock::stream* stream);
