#pragma once

// Products by the processor's bfloat16 instructions, which oneDNN reaches only through its matmul primitive.

#ifdef GSHARD_HAS_ONEDNN
#include <oneapi/dnnl/dnnl.hpp>
#endif

#include <algorithm>
#include <vector>

#include "gshard/backend/matrix.hpp"
#include "gshard/base/error.hpp"

namespace gshard::detail {

#if defined(GSHARD_HAS_ONEDNN) && defined(__x86_64__)

/// Its sizes are given at each call, so that experts with different numbers of rows share its code.
class bfloat16_matmul {
 public:
  bfloat16_matmul(bool a_by_rows, bool b_by_rows, bool accumulate) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);  // or threads could not share it
    dnnl::post_ops after;
    if (accumulate) after.append_sum();
    attributes.set_post_ops(after);
    constexpr index_t any = DNNL_RUNTIME_DIM_VAL;
    const dnnl::memory::desc a = describe(type::bf16, any, any, a_by_rows, any);
    const dnnl::memory::desc b = describe(type::bf16, any, any, b_by_rows, any);
    const dnnl::memory::desc c = describe(type::f32, any, any, true, any);
#if DNNL_VERSION_MAJOR < 3
    const dnnl::matmul::primitive_desc plan(dnnl::matmul::desc(a, b, c), attributes, engine_);
#else
    const dnnl::matmul::primitive_desc plan(engine_, a, b, c, attributes);
#endif
    scratch_ = plan.scratchpad_desc();
    primitive_ = dnnl::matmul(plan);
  }

  void operator()(const matrix_product& product) const {
    const auto& [a, b, c] = product;
    const auto over = [&](type element, const matrix& m) {
      return dnnl::memory(describe(element, m.rows, m.columns, m.row_major(), m.leading()), engine_, m.data);
    };
    dnnl::stream queue(engine_);
    primitive_.execute(queue, {{DNNL_ARG_SRC, over(type::bf16, a)},
                               {DNNL_ARG_WEIGHTS, over(type::bf16, b)},
                               {DNNL_ARG_DST, over(type::f32, c)},
                               {DNNL_ARG_SCRATCHPAD, dnnl::memory(scratch_, engine_)}});
    queue.wait();
  }

 private:
  using type = dnnl::memory::data_type;

  static dnnl::memory::desc describe(type element, index_t rows, index_t columns, bool by_rows, index_t leading) {
    return {{rows, columns}, element, dnnl::memory::dims{by_rows ? leading : 1, by_rows ? 1 : leading}};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::memory::desc scratch_;
  dnnl::matmul primitive_;
};

inline bool onednn_uses(dnnl_cpu_isa_t instructions) {
  const auto needed = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & needed) == needed;
}

inline bool has_amx() { return onednn_uses(dnnl_cpu_isa_avx512_core_amx); }

/// Intel's AVX-512 instructions for bfloat16 take twice as long as its float ones. AMD's, and Intel's AMX, are faster.
inline bool suits_native_bfloat16(const matrix_product& product) {
  static const bool is_fast = __builtin_cpu_is("amd") ? onednn_uses(dnnl_cpu_isa_avx512_core_bf16) : has_amx();
  const auto& [a, b, c] = product;
  constexpr index_t worth_a_call = index_t{1} << 17;
  return is_fast && c.rows * c.columns * a.columns >= worth_a_call && std::min({c.rows, c.columns, a.columns}) > 1;
}

/// Sums in float.
inline void native_bfloat16_gemm(const matrix_product& product, bool accumulate) {
  const auto& [a, b, c] = product;
  if (!c.row_major()) return native_bfloat16_gemm(product.transposed(), accumulate);
  try {
    static const std::vector<bfloat16_matmul> kinds = [] {
      std::vector<bfloat16_matmul> all;
      all.reserve(8);
      for (unsigned i = 0; i < 8; ++i) all.emplace_back((i & 4U) != 0, (i & 2U) != 0, (i & 1U) != 0);
      return all;
    }();
    kinds[(a.row_major() ? 4U : 0U) + (b.row_major() ? 2U : 0U) + (accumulate ? 1U : 0U)](product);
  } catch (const dnnl::error& fault) {
    fail(error_kind::backend, "gemm: oneDNN ", fault.what());
  }
}

#else

inline bool has_amx() { return false; }
inline bool suits_native_bfloat16(const matrix_product& /*product*/) { return false; }
inline void native_bfloat16_gemm(const matrix_product& /*product*/, bool /*accumulate*/) {}

#endif

}  // namespace gshard::detail
