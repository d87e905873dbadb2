#pragma once

#include <concepts>
#include <utility>

namespace gshard::detail {

template <class Signature>
class function_ref;

/// Refers to a callable without owning it, so that a loop or a launcher is compiled once for all its bodies.
template <class Result, class... Args>
class function_ref<Result(Args...)> {
 public:
  template <class F>
    requires(!std::same_as<F, function_ref>)
  function_ref(const F& callable)
      : callable_(static_cast<const void*>(&callable)), call_([](const void* f, Args... args) -> Result {
          return (*static_cast<const F*>(f))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace gshard::detail
