#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gshard/backend/cpu/kernel_set.hpp"
#include "gshard/backend/cpu/quantised_kernels.hpp"
#include "gshard/base/impl/environment.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE std::span<const kernel_set> kernel_sets() {
  static const std::vector<kernel_set> sets = [] {
    using portable = portable_set<16>;
    kernel_set next;
    next.i32 = family_of<portable, widening<portable, std::uint32_t, std::uint32_t>>();
    next.i64 = family_of<portable, widening<portable, std::uint64_t, std::uint64_t>>();
    std::vector<kernel_set> found{with_kernels_of<portable>(next, "portable")};
#ifdef __x86_64__
    // Every processor that has these two has F16C as well.
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
    found.push_back(with_kernels_of<avx2_set>(next, "avx2"));
    found.back().f32.beats_libraries_below = found.back().f64.beats_libraries_below = 1024;
    if (!__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq"))
      return found;
    found.push_back(with_kernels_of<avx512_set>(next, "avx512"));
#ifndef GSHARD_HAS_MKL
    // OpenBLAS runs at half speed on a processor that is newer than it is.
    found.back().f64.beats_libraries_below = std::numeric_limits<index_t>::max();
#endif
    if (!__builtin_cpu_supports("avx512vnni")) return found;
    found.push_back(with_quantised_kernels_of<vnni_set>(found.back(), "vnni"));
    // Intel's AVX-512 instruction for bfloat16 takes longer than widening does.
    if (!__builtin_cpu_supports("avx512bf16") || !__builtin_cpu_is("amd")) return found;
    found.push_back(found.back());
    found.back().name = "bf16";
    found.back().both_bf16 = family_of<bfloat16_set, bfloat16_dots<bfloat16_set>>();
#endif
    return found;
  }();
  return sets;
}

GSHARD_DETAIL_INLINE const kernel_set* kernels_for(const engine_setup& setup) {
  if (setup.kernels != nullptr) return setup.kernels;
  const char* const wanted = environment("GSHARD_INSTRUCTIONS");
  if (wanted == nullptr) return &kernel_sets().back();
  std::string names;
  for (const kernel_set& set : kernel_sets()) {
    if (std::string_view(wanted) == set.name) return &set;
    names += text(names.empty() ? "" : ", ", set.name);
  }
  fail(error_kind::invalid_argument, "GSHARD_INSTRUCTIONS is '", wanted, "', but this processor runs ", names);
}

}  // namespace gshard::detail
