#pragma once

#include <mpi.h>

#include <array>
#include <functional>
#include <memory>

#include "gshard/base/error.hpp"

namespace gshard::detail {

inline bool mpi_is_running() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

inline void check_mpi(int code, const char* function) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> message{};
  int length = 0;
  MPI_Error_string(code, message.data(), &length);
  fail(error_kind::backend, function, ": ", message.data());
}

/// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF, last first. Every process gets there.
inline void at_mpi_finalize(std::function<void()> work) {
  const auto run = [](MPI_Comm /*self*/, int /*key*/, void* held, void* /*extra*/) {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(held)))();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run, &key, nullptr), "MPI_Comm_create_keyval");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, new std::function<void()>(std::move(work))), "MPI_Comm_set_attr");
  MPI_Comm_free_keyval(&key);
}

/// Owns a communicator. A tensor may outlive MPI_Finalize, after which nothing may be freed.
class communicator {
 public:
  communicator() = default;
  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  ~communicator() {
    if (mpi_is_running() && handle_ != MPI_COMM_NULL) MPI_Comm_free(&handle_);
  }

  MPI_Comm* out() { return &handle_; }
  [[nodiscard]] MPI_Comm get() const { return handle_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
};

}  // namespace gshard::detail
