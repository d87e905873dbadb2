#pragma once

#include <mpi.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <stop_token>
#include <thread>

#include "gshard/base/function_ref.hpp"

namespace gshard::detail {

/// Does `work`, which makes no MPI call, while a request is under way. MPI moves data only when it is called, so
/// another thread calls it now and then, if MPI was started for that. An exception is returned, since the request must
/// still be waited for.
inline std::exception_ptr work_beside(MPI_Request request, function_ref<void()> work) noexcept {
  const auto nudge = [request](const std::stop_token& stop) {
    constexpr std::chrono::microseconds pause{200};
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    int done = 0;
    while (!stop.stop_requested() && MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS &&
           done == 0) {
      stopped.wait_for(lock, stop, pause, [] { return false; });
    }
  };
  try {
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    const std::jthread helper = level >= MPI_THREAD_SERIALIZED ? std::jthread(nudge) : std::jthread();
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace gshard::detail
