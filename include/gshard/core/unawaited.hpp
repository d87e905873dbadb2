#pragma once

#include <functional>
#include <map>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// Work that a rank started in the background and has not waited for. Each entry waits for it, and throws if it failed.
class unawaited_work {
 public:
  unawaited_work() = default;
  unawaited_work(const unawaited_work&) = delete;
  unawaited_work& operator=(const unawaited_work&) = delete;

  // A mesh that the program owns has no run that could fail, so the process does, once it has finished.
  ~unawaited_work();

  index_t add(std::function<void()> wait);
  void remove(index_t ticket);
  void forget();

  void finish();

 private:
  std::map<index_t, std::function<void()>> waits_;
  index_t tickets_ = 0;
};

}  // namespace gshard::detail
