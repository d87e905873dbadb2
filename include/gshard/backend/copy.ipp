#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "gshard/backend/copy.hpp"
#include "gshard/backend/loops.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/base/impl/with_type.hpp"

#ifndef GSHARD_DETAIL_GPU
#include "gshard/backend/cpu/transpose.hpp"
#endif

namespace gshard::detail {

/// Moves elements as unsigned words of their width.
template <class Word>
struct copy_kernel {
  strided_runs<2> runs;
  const Word* from;  // null to write zeros
  Word* to;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [offsets, length] = runs.at(item);
    Word* target = to + offsets[1];
    if constexpr (on_gpu) {
      *target = from == nullptr ? Word{0} : from[offsets[0]];
    } else if (from == nullptr && runs.stride(1) == 1) {
      std::memset(target, 0, static_cast<std::size_t>(length) * sizeof(Word));
    } else if (from == nullptr) {
      for (index_t i = 0; i < length; ++i) std::memset(target + i * runs.stride(1), 0, sizeof(Word));
    } else if (runs.stride(0) == 1 && runs.stride(1) == 1) {
      std::memcpy(target, from + offsets[0], static_cast<std::size_t>(length) * sizeof(Word));
    } else {
      for (index_t i = 0; i < length; ++i) {
        std::memcpy(target + i * runs.stride(1), from + offsets[0] + i * runs.stride(0), sizeof(Word));
      }
    }
  }
};

GSHARD_DETAIL_INLINE void copy(executor& space, const view& to, const view& from) {
  const strided_runs<2> runs(to.shape, {from.strides, to.strides});
  const index_t bytes = space.sink ? to.bytes() * (from.data == nullptr ? 1 : 2) : 0;
#ifndef GSHARD_DETAIL_GPU
  if (runs.stride(0) != runs.stride(1) && copy_transposing(space, to, from, bytes)) return;
#endif
  with_word(to.type, [&]<class Word>(Word /*type*/) {
    space.for_each(runs.size(), runs.cost(), copy_kernel<Word>{runs, as<Word>(from.data), as<Word>(to.data)}, bytes);
  });
}

GSHARD_DETAIL_INLINE void clear(executor& space, const view& to) {
  copy(space, to, view{nullptr, to.type, to.shape, to.strides});
}

GSHARD_DETAIL_INLINE map_routine conversion_routine(dtype to, dtype from) {
  if (accumulator_of(to) == accumulator_of(from)) return identity_routine(to);
  if (!is_floating(to) || !is_floating(from))
    fail(error_kind::invalid_argument, "copy: it cannot convert ", name_of(from), " to ", name_of(to));
  return to == dtype::f64 ? routine_of<identity_op, double, float> : routine_of<identity_op, float, double>;
}

GSHARD_DETAIL_INLINE void copy_converting(executor& space, const view& to, const view& from) {
  if (to.type == from.type) return copy(space, to, from);
  run_map(space, conversion_routine(to.type, from.type), nullptr, std::array{from, to});
}

GSHARD_DETAIL_INLINE void add_views(executor& space, const view& out, const view& a, const view& b) {
  map_routine routine = nullptr;
  with_accumulator(out.type, [&]<class A>(A /*type*/) { routine = routine_of<add_op, A, A, A>; });
  run_map(space, routine, nullptr, std::array{a, b, out});
}

GSHARD_DETAIL_INLINE scratch::scratch(executor& space, const char* operation, dtype type, const dims& shape)
    : owner(space.allocate(operation, product(shape) * bytes_of(type))), data(view::dense(owner.get(), type, shape)) {}

}  // namespace gshard::detail
