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
  space.for_each(runs.size(), runs.cost(), map_kernel<Op, Out, In...>{op, runs, {in.data...}, as<Out>(out.data)});
}

template <class A>
struct constant_op {
  A value;
  GSHARD_FUNCTION A operator()() const { return value; }
};

template <class T>
void fill(executor& space, const view& out, T value) {
  map<T>(space, constant_op<accumulator_t<T>>{static_cast<accumulator_t<T>>(value)}, out);
}

struct copy_kernel {
  strided_runs<2> runs;
  index_t width;
  const std::byte* from;  // null to write zeros
  std::byte* to;

  template <std::size_t Width>
  GSHARD_FUNCTION void copy_strided(const std::byte* source, std::byte* target, index_t length) const {
    for (index_t i = 0; i < length; ++i) {
      std::memcpy(target + i * runs.stride(1) * width, source + i * runs.stride(0) * width, Width);
    }
  }

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [offsets, length] = runs.at(item);
    std::byte* target = to + offsets[1] * width;
    const auto bytes = static_cast<std::size_t>(length * width);
    if (from == nullptr) {
      std::memset(target, 0, bytes);
      return;
    }
    const std::byte* source = from + offsets[0] * width;
    if (runs.stride(0) == 1 && runs.stride(1) == 1) {
      std::memcpy(target, source, bytes);
    } else if (width == 4) {
      copy_strided<4>(source, target, length);
    } else if (width == 8) {
      copy_strided<8>(source, target, length);
    } else if (width == 2) {
      copy_strided<2>(source, target, length);
    } else {
      copy_strided<1>(source, target, length);
    }
  }
};

/// Copies between views of one shape and type that do not overlap.
template <class = void>
void copy(executor& space, const view& to, const view& from) {
  const strided_runs<2> runs(to.shape, {from.strides, to.strides});
  space.for_each(runs.size(), runs.cost(), copy_kernel{runs, bytes_of(to.type), from.data, to.data});
}
GSHARD_COMPILED(copy<>)

/// Zeroes a dense view.
inline void clear(executor& space, const view& to) { copy(space, to, view{nullptr, to.type, to.shape, to.strides}); }

/// Copies between bfloat16 and float, in either direction.
template <class = void>
void copy_converting(executor& space, const view& to, const view& from) {
  if (to.type == from.type) {
    copy(space, to, from);
  } else if (to.type == dtype::bf16) {
    map<bfloat16, float>(space, identity_op{}, to, from);
  } else {
    map<float, bfloat16>(space, identity_op{}, to, from);
  }
}
GSHARD_COMPILED(copy_converting<>)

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
