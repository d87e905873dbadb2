#pragma once

#include <utility>

#include "gshard/io/checkpoint.hpp"
#include "gshard/io/impl/checkpoint.hpp"

namespace gshard {

GSHARD_DETAIL_INLINE void pending_save::wait() {
  if (job_) std::exchange(job_, nullptr)->finish();
}

GSHARD_DETAIL_INLINE bool pending_save::poll() {
  if (!has_ended()) return false;
  wait();
  return true;
}

}  // namespace gshard
