#pragma once

// The few vector operations that compilers cannot find in plain arithmetic, for each family of processors. `run`
// compiles a kernel for its set, whatever the file's flags. Vectors go by reference, since the registers that would
// carry one by value depend on the set.

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gshard/backend/cpu/simd.hpp"
#include "gshard/base/element.hpp"

namespace gshard::detail {

/// Any processor. A tile of sums is `vectors` wide, and as many rows high as the registers hold.
template <std::size_t Bytes>
struct portable_set {
  static constexpr std::size_t bytes = Bytes;
  static constexpr std::size_t vectors = 4;
#ifdef __x86_64__
  static constexpr std::size_t rows = 2;
#else
  static constexpr std::size_t rows = 4;
#endif
  static constexpr std::size_t quantised_rows = rows;
  static constexpr bool has_byte_dots = false;

  using floats = simd<float, Bytes>;
  using words = simd<std::uint32_t, Bytes>;
  using halves = simd<std::uint16_t, Bytes>;

  template <class Kernel, class Job>
  [[gnu::flatten]] static void run(const Job& job) {
    Kernel::run(job);
  }

  /// Fills the lanes with one T. Each set repeats it, or GCC would fill them one by one.
  template <class T, class Vector>
  static void broadcast(Vector& to, const std::byte* from) {
    to = reinterpret_cast<Vector>(scalar_at<T>(from) - simd<T, bytes>{});
  }

  static void widen_bytes(words& to, const std::byte* from) {
    for (std::size_t i = 0; i < Bytes / 4; ++i) to[i] = std::to_integer<std::uint32_t>(from[i]);
  }

  static void widen_halves(words& to, const std::byte* from) {
    simd<std::uint16_t, Bytes / 2> narrow;
    load_vector(narrow, from);
    to = __builtin_convertvector(narrow, words);
  }

  static void widen_float16(floats& to, const std::byte* from) {
    std::array<float16, Bytes / 4> narrow;
    std::memcpy(static_cast<void*>(narrow.data()), from, sizeof(narrow));
    for (std::size_t i = 0; i < narrow.size(); ++i) to[i] = narrow[i];
  }

  /// Adds to each half the two products of its bytes, which are unsigned in a and signed in b. They sum to under 2^15.
  static void add_byte_pairs(halves& sums, const halves& a, const halves& b) {
    using numbers = simd<std::int16_t, Bytes>;
    sums += (a & 0xFFU) * reinterpret_cast<halves>(reinterpret_cast<numbers>(b << 8U) >> 8U) +
            (a >> 8U) * reinterpret_cast<halves>(reinterpret_cast<numbers>(b) >> 8U);
  }

  /// Adds to each word the two products of its signed halves, each of which fits in a half.
  static void add_half_pairs(words& sums, const halves& a, const halves& b) {
    using numbers = simd<std::int32_t, Bytes>;
    const auto products = reinterpret_cast<words>(a * b);
    sums += reinterpret_cast<words>((reinterpret_cast<numbers>(products << 16U) >> 16U) +
                                    (reinterpret_cast<numbers>(products) >> 16U));
  }
};

#ifdef __x86_64__

// NOLINTBEGIN(portability-simd-intrinsics): each has its portable form above

#define GSHARD_DETAIL_AVX2 gnu::target("avx2,fma,f16c")
#define GSHARD_DETAIL_AVX512 gnu::target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")

struct avx2_set : portable_set<32> {
  static constexpr std::size_t vectors = 2;
  static constexpr std::size_t rows = 6;
  static constexpr std::size_t quantised_rows = 4;

  template <class Kernel, class Job>
  [[GSHARD_DETAIL_AVX2, gnu::flatten]] static void run(const Job& job) {
    Kernel::run(job);
  }

  template <class T, class Vector>
  [[GSHARD_DETAIL_AVX2]] static void broadcast(Vector& to, const std::byte* from) {
    to = reinterpret_cast<Vector>(scalar_at<T>(from) - simd<T, bytes>{});
  }

  [[GSHARD_DETAIL_AVX2]] static void widen_bytes(words& to, const std::byte* from) {
    to = words(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i_u*>(from))));
  }
  [[GSHARD_DETAIL_AVX2]] static void widen_halves(words& to, const std::byte* from) {
    to = words(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from))));
  }
  [[GSHARD_DETAIL_AVX2]] static void widen_float16(floats& to, const std::byte* from) {
    to = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from)));
  }
  [[GSHARD_DETAIL_AVX2]] static void add_byte_pairs(halves& sums, const halves& a, const halves& b) {
    sums += halves(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
    keep(sums);
  }
  [[GSHARD_DETAIL_AVX2]] static void add_half_pairs(words& sums, const halves& a, const halves& b) {
    sums += words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
    keep(sums);
  }

 private:
  /// Compilers would else make all of a block's products before they add any, and run out of registers.
  template <class Vector>
  [[GSHARD_DETAIL_AVX2]] static void keep(Vector& sums) {
    asm("" : "+x"(sums));
  }
};

// GCC 12 warns of its own unmasked conversions, so these name all their lanes.
struct avx512_set : portable_set<64> {
  static constexpr std::size_t rows = 6;
  static constexpr std::size_t quantised_rows = 4;

  template <class Kernel, class Job>
  [[GSHARD_DETAIL_AVX512, gnu::flatten]] static void run(const Job& job) {
    Kernel::run(job);
  }

  template <class T, class Vector>
  [[GSHARD_DETAIL_AVX512]] static void broadcast(Vector& to, const std::byte* from) {
    to = reinterpret_cast<Vector>(scalar_at<T>(from) - simd<T, bytes>{});
  }

  [[GSHARD_DETAIL_AVX512]] static void widen_bytes(words& to, const std::byte* from) {
    to = words(_mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from))));
  }
  [[GSHARD_DETAIL_AVX512]] static void widen_halves(words& to, const std::byte* from) {
    to = words(_mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from))));
  }
  [[GSHARD_DETAIL_AVX512]] static void widen_float16(floats& to, const std::byte* from) {
    to = _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(from)));
  }
  [[GSHARD_DETAIL_AVX512]] static void add_byte_pairs(halves& sums, const halves& a, const halves& b) {
    sums += halves(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
    keep(sums);
  }
  [[GSHARD_DETAIL_AVX512]] static void add_half_pairs(words& sums, const halves& a, const halves& b) {
    sums += words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
    keep(sums);
  }

 private:
  template <class Vector>
  [[GSHARD_DETAIL_AVX512]] static void keep(Vector& sums) {
    asm("" : "+v"(sums));
  }
};

#define GSHARD_DETAIL_VNNI gnu::target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq,avx512vnni")
#define GSHARD_DETAIL_BF16 gnu::target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq,avx512bf16")

struct vnni_set : avx512_set {
  static constexpr bool has_byte_dots = true;

  template <class Kernel, class Job>
  [[GSHARD_DETAIL_VNNI, gnu::flatten]] static void run(const Job& job) {
    Kernel::run(job);
  }

  /// Adds to each word the four products of its bytes, which are unsigned in a and signed in b.
  [[GSHARD_DETAIL_VNNI]] static void add_byte_dots(words& sums, const halves& a, const halves& b) {
    sums = words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
  }
};

struct bfloat16_set : avx512_set {
  template <class Kernel, class Job>
  [[GSHARD_DETAIL_BF16, gnu::flatten]] static void run(const Job& job) {
    Kernel::run(job);
  }

  /// Adds to each float the two products of the bfloat16 values in its place.
  [[GSHARD_DETAIL_BF16]] static void add_bfloat16_dots(floats& sums, const words& a, const words& b) {
    sums = _mm512_dpbf16_ps(sums, __m512bh(a), __m512bh(b));
  }
};

#undef GSHARD_DETAIL_AVX2
#undef GSHARD_DETAIL_AVX512
#undef GSHARD_DETAIL_VNNI
#undef GSHARD_DETAIL_BF16

// NOLINTEND(portability-simd-intrinsics)

#endif

}  // namespace gshard::detail
