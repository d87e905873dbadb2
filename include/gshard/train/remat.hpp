#pragma once

#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/core/leaves.hpp"

namespace gshard {
namespace detail {

/// How long a tape was before a function ran.
struct tape_mark {
  tape* record = nullptr;
  index_t values = 0;
  std::size_t steps = 0;

  explicit tape_mark(const leaves& arguments)
      : record(arguments.empty() ? nullptr : arguments.front().value->ranks->recording) {
    if (record == nullptr) return;
    values = std::ssize(record->values);
    steps = record->steps.size();
  }

  [[nodiscard]] bool is_newer(const variable& x) const { return source_of(x).index >= values; }
};

/// Replaces the steps since the mark, and all that they keep, by one that makes the results again.
template <class = void>
void forget_since(const tape_mark& mark, const leaves& results, std::function<std::vector<variable>()> run_again) {
  tape& record = *mark.record;
  std::vector<value_id> inputs;
  for (; record.steps.size() > mark.steps; record.steps.pop_back()) {
    for (const value_id input : record.steps.back().inputs) {
      if (!input || input.index >= mark.values) continue;
      inputs.push_back(input);
      --record[input.index].readers;
    }
  }
  for (index_t i = mark.values; i < std::ssize(record.values); ++i) record[i].forgotten = true;

  std::vector<variable*> outputs;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!mark.is_newer(*results[i].value)) continue;
    outputs.push_back(results[i].value);
    places.push_back(i);
  }
  if (outputs.empty()) return;
  record_step(outputs, inputs, nullptr);
  record.steps.back().replay = [places, run_again = std::move(run_again)] {
    const std::vector<variable> all = run_again();
    std::vector<variable> traced;
    for (const std::size_t place : places) {
      if (place < all.size() && source_of(all[place])) traced.push_back(all[place]);
    }
    return traced;
  };
}
GSHARD_DETAIL_COMPILED(forget_since<>)

template <class = void>
std::vector<variable> values_of(const leaves& tree) {
  std::vector<variable> values;
  values.reserve(tree.size());
  for (const leaf& part : tree) values.push_back(*part.value);
  return values;
}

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
