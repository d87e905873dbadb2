#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <utility>

#include "gshard/base/config.hpp"
#include "gshard/core/unawaited.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE unawaited_work::~unawaited_work() {
  try {
    finish();
  } catch (const std::exception& fault) {
    std::fprintf(stderr, "gshard: %s\n", fault.what());
    static_cast<void>(std::atexit([] {
      static_cast<void>(std::fflush(nullptr));
      std::_Exit(EXIT_FAILURE);
    }));
  }
}

GSHARD_DETAIL_INLINE index_t unawaited_work::add(std::function<void()> wait) {
  return waits_.emplace(++tickets_, std::move(wait)).first->first;
}

GSHARD_DETAIL_INLINE void unawaited_work::remove(index_t ticket) { waits_.erase(ticket); }

GSHARD_DETAIL_INLINE void unawaited_work::forget() { waits_.clear(); }

GSHARD_DETAIL_INLINE void unawaited_work::finish() {
  for (const auto& entry : std::exchange(waits_, {})) entry.second();
}

}  // namespace gshard::detail
