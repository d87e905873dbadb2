#pragma once

// Products with panels that are not quantised. A tile of sums stays in registers for the whole depth.

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "gshard/backend/cpu/instruction_sets.hpp"
#include "gshard/backend/cpu/kernel_set.hpp"

namespace gshard::detail {

/// The next so many bytes of b are asked for before they are needed. That is far enough for memory itself to keep up.
template <std::size_t Bytes>
[[gnu::always_inline]] inline void fetch_ahead(const std::byte* b) {
  constexpr std::size_t distance = 2048;
  GSHARD_DETAIL_UNROLLED
  for (std::size_t at = 0; at < Bytes; at += 64) __builtin_prefetch(b + distance + at);
}

template <class Set, class A, std::size_t Rows>
struct sum_tile {
  using element = A;
  using vector = simd<A, Set::bytes>;
  using row = std::array<vector, Set::vectors>;

  std::array<row, Rows> sums;

  [[gnu::always_inline]] void start(const panel_job& job, index_t panel) {
    GSHARD_DETAIL_UNROLLED
    for (std::size_t r = 0; r < Rows; ++r) {
      GSHARD_DETAIL_UNROLLED
      for (std::size_t v = 0; v < Set::vectors; ++v) {
        sums[r][v] = vector{};
        __builtin_prefetch(place(job, panel, r, v), 1);
      }
    }
  }

  [[gnu::always_inline]] void finish(const panel_job& job, index_t panel) const {
    GSHARD_DETAIL_UNROLLED
    for (std::size_t r = 0; r < Rows; ++r) {
      GSHARD_DETAIL_UNROLLED
      for (std::size_t v = 0; v < Set::vectors; ++v) {
        vector total = sums[r][v];
        if (job.accumulate) {
          vector before;
          load_vector(before, place(job, panel, r, v));
          total += before;
        }
        std::memcpy(place(job, panel, r, v), &total, sizeof(total));
      }
    }
  }

 private:
  [[gnu::always_inline]] static std::byte* place(const panel_job& job, index_t panel, std::size_t r, std::size_t v) {
    return job.c + static_cast<index_t>(r) * job.c_row + panel * index_t{sizeof(row)} + v * Set::bytes;
  }
};

/// Runs `Step::add(tile, a, a_row, b)` for each block of each panel.
template <class Step>
struct panel_kernel {
  [[gnu::always_inline]] static void run(const panel_job& given) {
    const panel_job job = given;  // a copy, so the compiler knows that stores leave it alone
    for (index_t panel = 0; panel < job.panels; ++panel) {
      typename Step::tile tile;
      tile.start(job, panel);
      const std::byte* a = job.a;
      const std::byte* b = job.b + panel * job.b_panel;
      for (const std::byte* const end = a + job.blocks * Step::a_bytes; a != end; a += Step::a_bytes) {
        Step::add(tile, a, job.a_row, b);
        b += Step::b_bytes;
      }
      tile.finish(job, panel);
    }
  }
};

/// Accumulators times panels of B, which are widened as they are read. Integers are unsigned, so that they wrap.
template <class Set, class A, class B>
struct widening {
  static constexpr std::size_t most_rows = Set::rows;
  static constexpr std::size_t depth = std::same_as<B, bfloat16> ? 2 : 1;

  template <std::size_t Rows>
  struct step {
    using tile = sum_tile<Set, A, Rows>;
    static constexpr index_t a_bytes = depth * sizeof(A);
    static constexpr index_t b_bytes = Set::vectors * Set::bytes * depth * sizeof(B) / sizeof(A);

    [[gnu::always_inline]] static void add(tile& t, const std::byte* a, index_t a_row, const std::byte* b) {
      fetch_ahead<b_bytes>(b);
      GSHARD_DETAIL_UNROLLED
      for (std::size_t k = 0; k < depth; ++k) {
        typename tile::row weights;
        GSHARD_DETAIL_UNROLLED
        for (std::size_t v = 0; v < Set::vectors; ++v) read(weights[v], b + v * b_bytes / Set::vectors, k);
        GSHARD_DETAIL_UNROLLED
        for (std::size_t r = 0; r < Rows; ++r) {
          typename tile::vector factor;
          Set::template broadcast<A>(factor, a + static_cast<index_t>(r) * a_row + k * sizeof(A));
          GSHARD_DETAIL_UNROLLED
          for (std::size_t v = 0; v < Set::vectors; ++v) t.sums[r][v] += factor * weights[v];
        }
        if constexpr (depth > 1) asm("" ::: "memory");  // b is read again, since no register is free to keep it
      }
    }
  };

 private:
  static inline std::uint32_t high_half = 0xFFFF0000U;  // not const, or it would take up a register all the time

  [[gnu::always_inline]] static void read(simd<A, Set::bytes>& to, const std::byte* b, [[maybe_unused]] std::size_t k) {
    if constexpr (std::same_as<B, bfloat16>) {
      typename Set::words pairs;
      load_vector(pairs, b);
      typename Set::words mask;
      Set::template broadcast<std::uint32_t>(mask, reinterpret_cast<const std::byte*>(&high_half));
      to = reinterpret_cast<typename Set::floats>(k == 0 ? pairs << 16U : pairs & mask);
    } else if constexpr (std::same_as<B, float16>) {
      Set::widen_float16(to, b);
    } else {
      load_vector(to, b);
    }
  }
};

/// Pairs of bfloat16 times pairs of bfloat16, in one instruction.
template <class Set>
struct bfloat16_dots {
  static constexpr std::size_t most_rows = Set::rows;

  template <std::size_t Rows>
  struct step {
    using tile = sum_tile<Set, float, Rows>;
    static constexpr index_t a_bytes = 4;
    static constexpr index_t b_bytes = Set::vectors * Set::bytes;

    [[gnu::always_inline]] static void add(tile& t, const std::byte* a, index_t a_row, const std::byte* b) {
      fetch_ahead<b_bytes>(b);
      std::array<typename Set::words, Set::vectors> weights;
      GSHARD_DETAIL_UNROLLED
      for (std::size_t v = 0; v < Set::vectors; ++v) load_vector(weights[v], b + v * Set::bytes);
      GSHARD_DETAIL_UNROLLED
      for (std::size_t r = 0; r < Rows; ++r) {
        typename Set::words pair;
        Set::template broadcast<std::uint32_t>(pair, a + static_cast<index_t>(r) * a_row);
        GSHARD_DETAIL_UNROLLED
        for (std::size_t v = 0; v < Set::vectors; ++v) Set::add_bfloat16_dots(t.sums[r][v], weights[v], pair);
      }
    }
  };

  /// The floats have been rounded already.
  struct encoder {
    [[gnu::always_inline]] static void run(const row_job& given) {
      const row_job job = given;
      const auto halves_of = [](auto& to, const float* from) {
        for (std::size_t i = 0; i < to.size(); ++i)
          to[i] = static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(from[i]) >> 16U);
      };
      index_t at = 0;
      for (std::array<std::uint16_t, 32> many{}; at + 32 <= 2 * job.blocks; at += 32) {
        halves_of(many, job.from + at);
        std::memcpy(job.to + 2 * at, many.data(), sizeof(many));
      }
      for (std::array<std::uint16_t, 2> pair{}; at < 2 * job.blocks; at += 2) {
        halves_of(pair, job.from + at);
        std::memcpy(job.to + 2 * at, pair.data(), sizeof(pair));
      }
    }
  };
};

template <class Set, class Kind>
constexpr kernel_family family_of() {
  using single = typename Kind::template step<1>;
  kernel_family family;
  const auto offer = [&]<std::size_t I>(std::integral_constant<std::size_t, I> /*place*/) {
    constexpr auto rows = static_cast<std::size_t>(kernel_family::heights[I]);
    if constexpr (rows <= Kind::most_rows)
      family.by_height[I] = Set::template run<panel_kernel<typename Kind::template step<rows>>, panel_job>;
  };
  [&]<std::size_t... I>(std::index_sequence<I...> /*places*/) {
    (offer(std::integral_constant<std::size_t, I>{}), ...);
  }(std::make_index_sequence<kernel_family::heights.size()>{});
  family.panel_columns = sizeof(typename single::tile::row) / sizeof(typename single::tile::element);
  family.a_block_bytes = single::a_bytes;
  if constexpr (requires { typename Kind::encoder; })
    family.encode_row = Set::template run<typename Kind::encoder, row_job>;
  return family;
}

}  // namespace gshard::detail
