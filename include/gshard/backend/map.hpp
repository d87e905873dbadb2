#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "gshard/backend/arithmetic.hpp"
#include "gshard/backend/executor.hpp"
#include "gshard/backend/loops.hpp"
#include "gshard/backend/packs.hpp"
#include "gshard/backend/view.hpp"

namespace gshard::detail {

template <class Op, class Out, class... In>
struct map_kernel {
  static constexpr std::size_t arity = sizeof...(In);

  Op op;
  strided_runs<arity + 1> runs;  // the inputs, then the output
  std::array<const void*, arity> inputs;
  Out* out;

  GSHARD_FUNCTION void operator()(index_t item) const { run(item, std::index_sequence_for<In...>{}); }

  template <std::size_t... I>
  GSHARD_FUNCTION void run(index_t item, std::index_sequence<I...> /*operands*/) const {
    const auto here = runs.at(item);
    for (index_t at = 0; at < here.length; at += pack_length) {
      const index_t count = pack_count(here.length - at);
      store(apply_to_packs(op, load(static_cast<const In*>(inputs[I]) + here.offsets[I] + at * runs.stride(I), count,
                                    runs.stride(I))...),
            out + here.offsets[arity] + at * runs.stride(arity), count, runs.stride(arity));
    }
  }
};

/// out = op(in...) over views of one shape. `out` may be one of the inputs.
template <class Out, class... In, class Op, std::same_as<view>... Views>
void map(executor& space, const Op& op, const view& out, const Views&... in) {
  const strided_runs<sizeof...(In) + 1> runs(out.shape, {in.strides..., out.strides});
  space.for_each(runs.size(), runs.cost(), map_kernel<Op, Out, In...>{op, runs, {in.data...}, as<Out>(out.data)},
                 space.sink ? (out.bytes() + ... + in.distinct_bytes()) : 0);
}

template <class A>
struct constant_op {
  A value;
  GSHARD_FUNCTION A operator()() const { return value; }
};

template <class T>
void fill(executor& space, const view& out, T value) {
  map<T>(space, constant_op<accumulator_t<T>>{widened(value)}, out);
}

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

/// Calls visit(Word{}) for the unsigned type that is as wide as an element.
template <class Visit>
void with_word(dtype type, const Visit& visit) {
  const index_t width = bytes_of(type);
  if (width == 4) return visit(std::uint32_t{});
  if (width == 8) return visit(std::uint64_t{});
  if (width == 2) return visit(std::uint16_t{});
  visit(std::uint8_t{});
}

/// Copies between views of one shape and type that do not overlap.
template <class = void>
void copy(executor& space, const view& to, const view& from) {
  const strided_runs<2> runs(to.shape, {from.strides, to.strides});
  with_word(to.type, [&]<class Word>(Word /*type*/) {
    space.for_each(runs.size(), runs.cost(), copy_kernel<Word>{runs, as<Word>(from.data), as<Word>(to.data)},
                   space.sink ? to.bytes() * (from.data == nullptr ? 1 : 2) : 0);
  });
}
GSHARD_DETAIL_COMPILED(copy<>)

inline void clear(executor& space, const view& to) { copy(space, to, view{nullptr, to.type, to.shape, to.strides}); }

/// Copies between views of one type, or of any two floating-point types.
template <class = void>
void copy_converting(executor& space, const view& to, const view& from) {
  if (to.type == from.type) return copy(space, to, from);
  with_floating(to.type, [&]<class To>(To /*type*/) {
    with_floating(from.type, [&]<class From>(From /*type*/) {
      if constexpr (!std::same_as<To, From>) map<To, From>(space, identity_op{}, to, from);
    });
  });
}
GSHARD_DETAIL_COMPILED(copy_converting<>)

/// Dense memory from the pool, and its view.
struct scratch {
  buffer owner;
  view data;

  scratch() = default;
  scratch(executor& space, const char* operation, dtype type, const dims& shape)
      : owner(space.allocate(operation, product(shape) * bytes_of(type))),
        data(view::dense(owner.get(), type, shape)) {}
};

}  // namespace gshard::detail
