#pragma once

// Products with quantised panels. Each block of a's row is rounded to 8 bits with a scale of its own. A block's dot
// product is exact in integers, on every instruction set, and is then scaled and added in float.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gshard/backend/cpu/float_kernels.hpp"
#include "gshard/backend/panel_layout.hpp"

namespace gshard::detail {

template <class Set, packing Format>
struct quantised {
  static constexpr std::size_t most_rows = Set::quantised_rows;
  static constexpr bool is_int4 = Format == packing::int4;
  static constexpr auto depth = static_cast<std::size_t>(block_depth_of(Format, dtype::f32));
  static constexpr std::size_t width = Set::vectors * Set::bytes / 4;
  /// Without dot products of bytes, a pair of 8-bit products could overflow a half, so the factors are halves.
  static constexpr bool widens_codes = !is_int4 && !Set::has_byte_dots;
  /// 4-bit codes less 8 are small enough that a half holds its share of a block's dot product.
  static constexpr bool sums_in_halves = is_int4 && !Set::has_byte_dots;

  /// One block of a's row. As halves, the even codes come before the odd ones.
  struct left_block {
    std::array<std::byte, widens_codes ? 2 * depth : depth> codes;
    std::uint32_t start;  // of the dot product: it centres b's codes, which are unsigned
    float scale;
    float sixteenth;  // of the codes' sum
    std::uint32_t unused;
  };

  struct encoder {
    [[gnu::always_inline]] static void run(const row_job& given) {
      const row_job job = given;
      for (std::size_t block = 0; block < static_cast<std::size_t>(job.blocks); ++block)
        encode(job.from + block * depth, job.to + block * sizeof(left_block));
    }
  };

  template <std::size_t Rows>
  struct step {
    using tile = sum_tile<Set, float, Rows>;
    static constexpr index_t a_bytes = sizeof(left_block);
    static constexpr index_t b_bytes = index_t{width} * column_bytes_of(Format, dtype::f32);

    [[gnu::always_inline]] static void add(tile& t, const std::byte* a, index_t a_row, const std::byte* b) {
      std::array<dot_row, Rows> dots;
      GSHARD_DETAIL_UNROLLED
      for (std::size_t r = 0; r < Rows; ++r) {
        dot start;
        Set::template broadcast<std::uint32_t>(start,
                                               a + static_cast<index_t>(r) * a_row + offsetof(left_block, start));
        GSHARD_DETAIL_UNROLLED
        for (std::size_t v = 0; v < Set::vectors; ++v) dots[r][v] = start;
      }
      GSHARD_DETAIL_UNROLLED
      for (std::size_t word = 0; word < code_words; ++word) {
        fetch_ahead<4 * width>(b + word * 4 * width);
        add_part<0>(dots, a, a_row, b, word);
        if constexpr (is_int4 || widens_codes) add_part<1>(dots, a, a_row, b, word);
      }
      fetch_ahead<3 * width>(b + code_words * 4 * width);
      GSHARD_DETAIL_UNROLLED
      for (std::size_t v = 0; v < Set::vectors; ++v) {
        column_scales columns;
        columns.read(b + code_words * 4 * width, v);
        GSHARD_DETAIL_UNROLLED
        for (std::size_t r = 0; r < Rows; ++r)
          columns.add(t.sums[r][v], dots[r][v], a + static_cast<index_t>(r) * a_row);
      }
    }
  };

 private:
  using floats = typename Set::floats;
  using words = typename Set::words;
  using halves = typename Set::halves;
  using numbers = simd<std::int32_t, Set::bytes>;
  using dot = std::conditional_t<sums_in_halves, halves, words>;
  using dot_row = std::array<dot, Set::vectors>;

  struct column_scales {
    floats scales;
    floats zeros;  // in sixteenths of a code, from the middle one

    [[gnu::always_inline]] void read(const std::byte* from, std::size_t v) {
      words bits;
      Set::widen_halves(bits, from + v * Set::bytes / 2);
      scales = reinterpret_cast<floats>(bits << 16U);
      if constexpr (is_int4) {
        Set::widen_bytes(bits, from + 2 * width + v * Set::bytes / 4);
        zeros = __builtin_convertvector(reinterpret_cast<numbers>(bits) - 128, floats);
      }
    }

    [[gnu::always_inline]] void add(floats& sums, const dot& product, const std::byte* a) const {
      words whole{};
      if constexpr (sums_in_halves) {
        Set::add_half_pairs(whole, product, halves{} + 1);
      } else {
        whole = product;
      }
      // NOLINTNEXTLINE(misc-const-correctness): int4 changes it
      floats of_codes = __builtin_convertvector(reinterpret_cast<numbers>(whole), floats);
      floats of_row;
      if constexpr (is_int4) {
        Set::template broadcast<float>(of_row, a + offsetof(left_block, sixteenth));
        of_codes -= zeros * of_row;
      }
      Set::template broadcast<float>(of_row, a + offsetof(left_block, scale));
      sums += of_codes * (scales * of_row);
    }
  };

  /// Multiplies one word of each column, or the half of it that one instruction takes.
  template <std::size_t Part, std::size_t Rows>
  [[gnu::always_inline]] static void add_part(std::array<dot_row, Rows>& dots, const std::byte* a, index_t a_row,
                                              const std::byte* b, std::size_t word) {
    std::array<halves, Set::vectors> codes;
    GSHARD_DETAIL_UNROLLED
    for (std::size_t v = 0; v < Set::vectors; ++v) {
      load_vector(codes[v], b + word * 4 * width + v * Set::bytes);
      if constexpr (is_int4) codes[v] = codes[v] >> (4 * Part) & 0x0F0FU;
      if constexpr (widens_codes) codes[v] = Part == 0 ? codes[v] & 0xFFU : codes[v] >> 8U;
    }
    GSHARD_DETAIL_UNROLLED
    for (std::size_t r = 0; r < Rows; ++r) {
      halves left;
      Set::template broadcast<std::uint32_t>(
          left, a + static_cast<index_t>(r) * a_row + (is_int4 ? 8 * word + 4 * Part : 4 * word + depth * Part));
      GSHARD_DETAIL_UNROLLED
      for (std::size_t v = 0; v < Set::vectors; ++v) {
        if constexpr (Set::has_byte_dots) Set::add_byte_dots(dots[r][v], codes[v], left);
        if constexpr (sums_in_halves) Set::add_byte_pairs(dots[r][v], codes[v], left);
        if constexpr (widens_codes) Set::add_half_pairs(dots[r][v], codes[v], left);
      }
    }
  }

  /// A block that has a NaN or an infinity gets it as its scale, so the results show it.
  [[gnu::always_inline]] static void encode(const float* from, std::byte* to) {
    std::int32_t largest_bits = 0;
    for (std::size_t i = 0; i < depth; ++i)
      largest_bits = std::max(largest_bits, std::bit_cast<std::int32_t>(from[i]) & 0x7FFFFFFF);
    const auto largest = std::bit_cast<float>(largest_bits);
    const float inverse = largest > 0x1p-120F ? 127 / largest : 0;
    constexpr float rounds = 0x1.8p23F;  // a sum with it has a whole number in its low bits
    std::array<std::uint8_t, depth> codes;
    for (std::size_t i = 0; i < depth; ++i)
      codes[i] = static_cast<std::uint8_t>(std::bit_cast<std::uint32_t>(from[i] * inverse + rounds));

    // Each half gets the sum of the codes that the kernel multiplies there.
    using short_halves = simd<std::int16_t, 16>;
    short_halves totals{};
    GSHARD_DETAIL_UNROLLED
    for (std::size_t at = 0; at < depth; at += 16) {
      simd<std::uint16_t, 16> pairs;
      std::memcpy(&pairs, codes.data() + at, 16);
      const short_halves even = reinterpret_cast<short_halves>(pairs << 8U) >> 8U;
      const short_halves odd = reinterpret_cast<short_halves>(pairs) >> 8U;
      totals += even + odd;
      std::memcpy(to + at, widens_codes ? static_cast<const void*>(&even) : &pairs, 16);
      if constexpr (widens_codes) std::memcpy(to + depth + at, &odd, 16);
    }
    totals += __builtin_shufflevector(totals, totals, 4, 5, 6, 7, 0, 1, 2, 3);
    totals += __builtin_shufflevector(totals, totals, 2, 3, 0, 1, 6, 7, 4, 5);
    const int total = totals[0] + totals[1];
    const std::uint32_t start = sums_in_halves ? reinterpret_cast<simd<std::uint32_t, 16>>(totals * -8)[0]
                                               : static_cast<std::uint32_t>(total * (is_int4 ? -8 : -128));
    const std::array<float, 2> scale_and_sixteenth{largest * (1.0F / 127), static_cast<float>(total) / 16};
    std::memcpy(to + offsetof(left_block, start), &start, sizeof(start));
    std::memcpy(to + offsetof(left_block, scale), scale_and_sixteenth.data(), sizeof(scale_and_sixteenth));
  }
};

template <class Set>
kernel_set with_quantised_kernels_of(kernel_set set, const char* name) {
  set.name = name;
  set.int8 = family_of<Set, quantised<Set, packing::int8>>();
  set.int4 = family_of<Set, quantised<Set, packing::int4>>();
  return set;
}

/// All but those for integer tensors, which are always the portable ones.
template <class Set>
kernel_set with_kernels_of(kernel_set set, const char* name) {
  set.f32 = family_of<Set, widening<Set, float, float>>();
  set.f64 = family_of<Set, widening<Set, double, double>>();
  set.f16 = family_of<Set, widening<Set, float, float16>>();
  set.bf16 = set.both_bf16 = family_of<Set, widening<Set, float, bfloat16>>();
  return with_quantised_kernels_of<Set>(set, name);
}

}  // namespace gshard::detail
