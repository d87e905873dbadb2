#pragma once

#include <cstddef>
#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "gshard/core/leaves.hpp"

namespace gshard {

namespace detail {

/// How long a tape was before a function ran.
struct tape_mark {
  tape* record = nullptr;
  index_t values = 0;
  std::size_t steps = 0;

  explicit tape_mark(const leaves& arguments);

  [[nodiscard]] bool is_newer(const variable& x) const { return source_of(x).index >= values; }
};

/// Replaces the steps since the mark, and all that they keep, by one that makes the results again.
void forget_since(const tape_mark& mark, const leaves& results, std::function<std::vector<variable>()> run_again);

/// A function that outlives its caller must not refer to the caller's variables, and C++ cannot tell a lambda that does
/// from one that copied them.
template <class F>
concept self_contained = std::is_copy_assignable_v<F>;

}  // namespace detail

/// Gives f(args...), but keeps only the arguments for the backward pass, which calls `f` again. The arguments and the
/// result are trees. `f` captures nothing, and must give the same values both times, as it does if its keys are
/// arguments.
template <class F, class... Args>
[[nodiscard]] auto remat(F f, const Args&... args) {
  using namespace detail;
  static_assert(self_contained<F>,
                "remat: the function has captures, which may be gone when it runs again; pass them as arguments");
  static_assert(!(borrows<Args>() || ...),
                "remat: an argument has references, pointers or const fields, and what it refers to may be gone when "
                "the function runs again; pass values");
  const tape_mark mark(leaves_of("remat", std::tie(args...)));
  auto result = f(args...);
  if (mark.record != nullptr) {
    forget_since(mark, leaves_of("remat", result), [f, args...] { return values_of(leaves_of("remat", f(args...))); });
  }
  return result;
}

}  // namespace gshard
