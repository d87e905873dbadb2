#pragma once

// Random values as a function of a key and a global position.

// Random123 knows of CUDA only, and its SSE code is for the host alone.
#if defined(__HIPCC__) && !defined(R123_CUDA_DEVICE)
#define R123_CUDA_DEVICE __host__ __device__
#define R123_USE_SSE 0
#endif
#include <Random123/philox.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numbers>

#include "gshard/backend/packs.hpp"
#include "gshard/ops/impl/create.hpp"
#include "gshard/ops/random.hpp"

namespace gshard::detail {

using random_words = std::array<std::uint32_t, 4>;

GSHARD_FUNCTION inline random_words philox(std::uint64_t key, random_stream stream, std::uint64_t counter) {
  const auto low = [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits); };
  const auto words = r123::Philox4x32()({{low(counter), low(counter >> 32U), static_cast<std::uint32_t>(stream), 0}},
                                        {{low(key), low(key >> 32U)}});
  return {words[0], words[1], words[2], words[3]};
}

GSHARD_FUNCTION inline std::uint64_t word_pair(const random_words& words, std::size_t pair) {
  return std::uint64_t{words[2 * pair]} << 32U | words[2 * pair + 1];
}

/// One Philox block holds four numbers in [0, 1), or two doubles. Each has just as many bits as T can hold.
template <class T>
struct unit_numbers {
  using A = accumulator_t<T>;
  static constexpr index_t count = std::same_as<T, double> ? 2 : 4;

  random_words words;

  GSHARD_FUNCTION explicit unit_numbers(const random_words& drawn) : words(drawn) {}
  GSHARD_FUNCTION unit_numbers(std::uint64_t key, random_stream stream, index_t position)
      : words(philox(key, stream, static_cast<std::uint64_t>(position / count))) {}

  GSHARD_FUNCTION A operator[](index_t position) const {
    constexpr unsigned digits = std::numeric_limits<T>::digits;
    const auto i = static_cast<std::size_t>(position % count);
    constexpr auto range = static_cast<A>(std::uint64_t{1} << digits);
    if constexpr (count == 2) {
      return static_cast<A>(word_pair(words, i) >> (64 - digits)) / range;
    } else {
      return static_cast<A>(static_cast<std::int32_t>(words[i] >> (32 - digits))) / range;
    }
  }
};

template <class T>
struct uniform_at {
  std::uint64_t key;

  GSHARD_FUNCTION T operator()(index_t position) const {
    return convert<T>(unit_numbers<T>(key, random_stream::uniform, position)[position]);
  }
};

/// Box and Muller's transform. Neighbours share a radius and an angle.
template <class T>
struct normal_at {
  using A = accumulator_t<T>;

  std::uint64_t key;
  bool truncated;

  GSHARD_FUNCTION static A drawn(std::uint64_t own_key, index_t position) {
    const unit_numbers<A> unit(own_key, random_stream::normal, position);
    const index_t even = position - position % 2;
    const A radius = std::sqrt(-2 * std::log(1 - unit[even]));
    const A angle = 2 * std::numbers::pi_v<A> * unit[even + 1];
    return radius * (position == even ? std::cos(angle) : std::sin(angle));
  }

  GSHARD_FUNCTION T operator()(index_t position) const {
    A value = drawn(key, position);
    for (std::uint64_t attempt = 0; truncated && std::abs(value) > 2; ++attempt)
      value = drawn(word_pair(philox(key, random_stream::redraw, attempt), 0), position);
    return convert<T>(value);
  }
};

template <class T>
void fill_uniform(const array& out, random::key key) {
  generate<T>(out, row_major_strides(out.shape), uniform_at<T>{key.bits()});
}

template <class T>
void fill_normal(const array& out, random::key key, bool truncated) {
  generate<T>(out, row_major_strides(out.shape), normal_at<T>{key.bits(), truncated});
}

/// Draws each Philox block once for its four numbers.
struct at_least_draws {
  std::uint64_t key;
  float threshold;

  using block = unit_numbers<float>;
  static constexpr index_t pack_of_blocks = pack_length * block::count;

  /// A block for each lane, in a loop that compilers turn into vector code.
  [[gnu::flatten]] GSHARD_FUNCTION void draw_pack(index_t first_block, bool* to) const {
    std::array<bool, pack_of_blocks> kept;
    for (index_t lane = 0; lane < pack_length; ++lane) {
      const block drawn(philox(key, random_stream::uniform, static_cast<std::uint64_t>(first_block + lane)));
      GSHARD_DETAIL_UNROLL_LANES
      for (index_t i = 0; i < block::count; ++i)
        kept[static_cast<std::size_t>(lane * block::count + i)] = drawn[i] >= threshold;
    }
    std::memcpy(to, kept.data(), kept.size());
  }

  GSHARD_FUNCTION void operator()(index_t position, index_t stride, index_t length, bool* to) const {
    for (index_t i = 0; i < length;) {
      if (position % block::count == 0 && stride == 1 && length - i >= pack_of_blocks) {
        draw_pack(position / block::count, to + i);
        position += pack_of_blocks;
        i += pack_of_blocks;
        continue;
      }
      const block drawn(key, random_stream::uniform, position);
      const index_t stop = (position / block::count + 1) * block::count;
      for (; position < stop && i < length; position += stride) to[i++] = drawn[position] >= threshold;
    }
  }
};

struct at_least_kernel {
  at_least_draws draw;
  strided_runs<2> runs;
  index_t first;
  bool* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [offsets, length] = runs.at(item);
    draw(first + offsets[0], std::max<index_t>(runs.stride(0), 1), length, out + offsets[1]);
  }
};

GSHARD_DETAIL_INLINE void fill_at_least(const array& out, random::key key, float threshold) {
  const dims strides = row_major_strides(out.shape);
  const strided_runs<2> runs(out.local.shape, {strides, out.data().strides});
  out.space().for_each(
      runs.size(), runs.cost(),
      at_least_kernel{{key.bits(), threshold}, runs, first_position(out, strides), out.values<bool>()});
}

struct at_least_rows_kernel {
  at_least_draws draw;
  row_runs runs;
  const double* numbers;
  index_t width;
  interval columns;  // this rank's
  bool* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [row, start, length] = runs.at(item);
    draw(static_cast<index_t>(numbers[row]) * width + columns.offset + start, 1, length,
         out + row * columns.size + start);
  }
};

GSHARD_DETAIL_INLINE void fill_rows_at_least(const array& out, const double* numbers, random::key key,
                                             float threshold) {
  const interval columns{out.local.offset[1], out.local.shape[1]};
  const row_runs runs(out.local.shape[0], columns.size);
  out.space().for_each(
      runs.size(), runs.cost(),
      at_least_rows_kernel{{key.bits(), threshold}, runs, numbers, out.shape[1], columns, out.values<bool>()});
}

GSHARD_DETAIL_INLINE random::key derived_key(random::key key, random_stream stream, std::uint64_t number) {
  return random::key(word_pair(philox(key.bits(), stream, number), 0));
}

}  // namespace gshard::detail
