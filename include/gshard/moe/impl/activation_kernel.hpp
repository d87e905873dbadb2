#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "gshard/backend/strips.hpp"
#include "gshard/moe/activation.hpp"
#include "gshard/ops/impl/users_function.hpp"

namespace gshard::detail {

/// For a function of the inputs `I`, on elements of type T.
template <class F, class T, bool Backward, std::size_t... I>
struct activation_kernel {
  using A = accumulator_t<T>;

  F f;
  row_runs runs;
  activation_operands x;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const row_runs::run run = runs.at(item);
    for (index_t at = run.start; at < run.start + run.length; at += strip_length) {
      const index_t count = strip_count(run.start + run.length - at);
      if constexpr (Backward) {
        backward(at, count, load_strip(elements(x.inputs[I]) + at, count)...);
      } else {
        forward(at, count, load_strip(elements(x.inputs[I]) + at, count)...);
      }
    }
  }

  GSHARD_FUNCTION static T* elements(std::byte* data) { return reinterpret_cast<T*>(data); }

  template <class... Strips>
  GSHARD_FUNCTION void forward(index_t at, index_t count, const Strips&... inputs) const {
    strip<A> hidden;
    for (std::size_t i = 0; i < packs_in_strip; ++i) put_pack<A>(hidden, i, value_of(f, pack_in<A>(inputs, i)...));
    store_strip(hidden, elements(x.hidden) + at, count);
  }

  template <class... Strips>
  GSHARD_FUNCTION void backward(index_t at, index_t count, const Strips&... inputs) const {
    const strip<A> by_hidden = load_strip(elements(x.gradients[0]) + at, count);
    strip<A> hidden;
    std::array<strip<A>, sizeof...(I)> gradients;
    for (std::size_t i = 0; i < packs_in_strip; ++i) {
      const auto y = differentiated_at<0, sizeof...(I)>(f, pack_in<A>(inputs, i)...);
      put_pack<A>(hidden, i, y.values);
      (put_pack<A>(gradients[I], i, apply_to_packs(multiply_op{}, pack_in<A>(by_hidden, i), y.slopes[I])), ...);
    }
    if (x.hidden != nullptr) store_strip(hidden, elements(x.hidden) + at, count);
    (store_strip(gradients[I], elements(x.gradients[I]) + at, count), ...);
  }
};

template <class F, class T, std::size_t... I>
void activate(executor& space, const void* functor, index_t size, const activation_operands& operands) {
  const F& f = *static_cast<const F*>(functor);
  const row_runs runs = strip_runs(1, size);
  if (operands.gradients[0] == nullptr) {
    space.for_each(runs.size(), runs.cost(), activation_kernel<F, T, false, I...>{f, runs, operands});
  } else {
    space.for_each(runs.size(), runs.cost(), activation_kernel<F, T, true, I...>{f, runs, operands});
  }
}

template <class T, std::size_t... I, class F>
activation compiled_activation(const F& f) {
  return {activate<F, T, I...>, std::make_shared<const F>(f)};
}

}  // namespace gshard::detail
