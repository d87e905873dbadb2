#include "support/kernel_sets.hpp"

#include "support/strided.hpp"

#ifndef GSHARD_DETAIL_GPU
#include <gshard/backend/cpu/quantised_kernels.hpp>
#endif

namespace test {

#ifdef GSHARD_DETAIL_GPU

void with_each_kernel_set(int /*workers*/, const std::function<void(gs::detail::executor&)>& body) {
  gs::detail::context alone(grid_of({1}), 0, {});
  body(alone.space());
}

#else

namespace {

struct modelled_avx512 : gs::detail::portable_set<64> {
  static constexpr std::size_t rows = 6;
  static constexpr std::size_t quantised_rows = 4;
};

/// As Intel's manual describes VPDPBUSD and VDPBF16PS.
struct modelled_dots : modelled_avx512 {
  static constexpr bool has_byte_dots = true;

  [[gnu::noinline]] static void add_byte_dots(words& sums, const halves& first, const halves& second) {
    for (std::size_t i = 0; i < bytes; ++i) {
      const std::size_t shift = i % 2 * 8;
      const int product =
          static_cast<std::uint8_t>(first[i / 2] >> shift) * static_cast<std::int8_t>(second[i / 2] >> shift);
      sums[i / 4] += static_cast<std::uint32_t>(product);
    }
  }

  [[gnu::noinline]] static void add_bfloat16_dots(floats& sums, const words& first, const words& second) {
    for (std::size_t i = 0; i < bytes / 4; ++i) {
      for (const unsigned shift : {16U, 0U})
        sums[i] += std::bit_cast<float>(first[i] >> shift << 16U) * std::bit_cast<float>(second[i] >> shift << 16U);
    }
  }
};

}  // namespace

void with_each_kernel_set(int workers, const std::function<void(gs::detail::executor&)>& body) {
  using namespace gs::detail;
  std::vector<kernel_set> sets(kernel_sets().begin(), kernel_sets().end());
  sets.push_back(with_kernels_of<modelled_avx512>(sets.front(), "a model of AVX-512"));
  sets.push_back(with_kernels_of<modelled_dots>(sets.front(), "a model of its dot products"));
  sets.back().both_bf16 = family_of<modelled_dots, bfloat16_dots<modelled_dots>>();
  for (const kernel_set& set : sets) {
    INFO("with the kernels for ", std::string(set.name));
    context alone(grid_of({1}), 0, {.workers = workers_or(workers), .kernels = &set});
    body(alone.space());
  }
}

#endif

}  // namespace test
