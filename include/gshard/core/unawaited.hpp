#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <utility>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Work that a rank started in the background and has not waited for. Each entry waits for it, and throws if it failed.
class unawaited_work {
 public:
  unawaited_work() = default;
  unawaited_work(const unawaited_work&) = delete;
  unawaited_work& operator=(const unawaited_work&) = delete;

  // A mesh that the program owns has no run that could fail, so the process does, once it has finished.
  ~unawaited_work() {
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

  index_t add(std::function<void()> wait) { return waits_.emplace(++tickets_, std::move(wait)).first->first; }
  void remove(index_t ticket) { waits_.erase(ticket); }
  void forget() { waits_.clear(); }

  void finish() {
    for (const auto& entry : std::exchange(waits_, {})) entry.second();
  }

 private:
  std::map<index_t, std::function<void()>> waits_;
  index_t tickets_ = 0;
};

}  // namespace gshard::detail
