#pragma once

#include <dlfcn.h>

namespace gshard::detail {

/// Keeps a GEMM library that threads with OpenMP on the calling thread, where its pool would fight ours for the cores.
/// The runtime is looked up, because linking one could add a second beside the library's own.
class single_threaded_scope {
 public:
  single_threaded_scope() {
    if (set_threads() != nullptr) before_ = lookup<int()>("omp_get_max_threads")();
    if (before_ > 1) set_threads()(1);
  }
  single_threaded_scope(const single_threaded_scope&) = delete;
  single_threaded_scope& operator=(const single_threaded_scope&) = delete;
  ~single_threaded_scope() {
    if (before_ > 1) set_threads()(before_);
  }

 private:
  using setter = void(int);

  template <class Function>
  static Function* lookup(const char* name) {
    static auto* const function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
    return function;
  }
  static setter* set_threads() { return lookup<setter>("omp_set_num_threads"); }

  int before_ = 1;
};

}  // namespace gshard::detail
