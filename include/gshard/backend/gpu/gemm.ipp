#pragma once

// Matrix products as strided batches or groups of the GPU's library.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/backend/gpu/group_table.hpp"
#include "gshard/backend/plain_product.hpp"
#include "gshard/base/impl/environment.hpp"

#ifdef KOKKOS_ENABLE_CUDA
#include "gshard/backend/gpu/cublas.hpp"
#else
#include "gshard/backend/gpu/rocblas.hpp"
#endif

namespace gshard::detail {

inline gpu_blas& blas_of(executor& space) {
  if (!space.blas) space.blas = std::make_shared<gpu_blas>(space);
  return *space.blas;
}

inline bool suits_library(const matrix_product& product) {
  const bool types_fit = product.c.type == product.a.type || !is_narrow(product.c.type);
  return is_floating(product.a.type) && types_fit && product.fits_in_int();
}

/// The innermost batch loop is one strided call. Returns whether the activation was applied too.
inline bool launch_batch(executor& space, const gemm_problem& problem, const matrix_product& product,
                         const strided_loops<3>& batch) {
  const strided_loops<2>& depth = problem.depth;
  if (!suits_library(product)) {
    with_accumulator(product.c.type, [&]<class A>(A /*type*/) { multiply_plainly<A>(space, problem, product, batch); });
    return false;
  }
  constexpr index_t most_per_call = 65535;  // what a grid's third dimension holds
  const bool fuses = problem.epilogue.is_relu && gpu_blas::has_relu(problem.factor_type);
  strided_loops<3> outer = batch;
  const auto inner = outer.take_innermost();
  for (index_t i = 0; i < outer.size(); ++i) {
    for (index_t first = 0; first < inner.extent; first += most_per_call) {
      for (index_t pass = 0; pass < depth.size(); ++pass) {
        auto at = outer.at(i);
        for (std::size_t m = 0; m < 3; ++m) at[m] += first * inner.strides[m] + (m < 2 ? depth.at(pass)[m] : 0);
        blas_of(space).strided(column_major_gemm::of(product.moved(at), inner.strides),
                               static_cast<int>(std::min(most_per_call, inner.extent - first)),
                               problem.epilogue.accumulate || pass > 0, fuses && pass + 1 == depth.size());
      }
    }
  }
  return fuses;
}

/// Equal products at equal distances, which a fixed capacity gives, are one strided batch.
inline std::optional<strided_loops<3>> as_batch(const gemm_problem& problem) {
  const std::span<const matrix_product> group = problem.group;
  if (group.size() == 1) return problem.batch;
  if (problem.batch.size() > 1) return std::nullopt;
  const matrix_product& first = group.front();
  const auto distances = [&](const matrix_product& to) {
    const auto between = [](const matrix& x, const matrix& y) { return (y.data - x.data) / bytes_of(x.type); };
    return std::array<index_t, 3>{between(first.a, to.a), between(first.b, to.b), between(first.c, to.c)};
  };
  const auto alike = [](const matrix& x, const matrix& y) {
    return x.rows == y.rows && x.columns == y.columns && x.row_stride == y.row_stride &&
           x.column_stride == y.column_stride;
  };
  strided_loops<3> batch;
  batch.nest({std::ssize(group), distances(group[1])});
  for (index_t i = 0; const matrix_product& next : group) {
    if (!alike(next.a, first.a) || !alike(next.b, first.b) || !alike(next.c, first.c)) return std::nullopt;
    if (distances(next) != batch.at(i++)) return std::nullopt;
  }
  return batch;
}

/// A pass of its own. Results that follow each other in memory, as the experts' do, share a launch.
inline void activate_results(executor& space, const gemm_problem& problem) {
  std::vector<matrix> results;
  for (index_t i = 0; i < problem.batch.size(); ++i) {
    for (const matrix_product& product : problem.group) {
      const matrix c = product.c.moved(problem.batch.at(i)[2]);
      const bool continues = !results.empty() && results.back().row_block(results.back().rows, 0).data == c.data &&
                             results.back().columns == c.columns && results.back().row_stride == c.row_stride &&
                             results.back().column_stride == c.column_stride;
      if (continues) {
        results.back().rows += c.rows;
      } else {
        results.push_back(c);
      }
    }
  }
  for (const matrix& c : results)
    run_map(space, problem.epilogue.activation, nullptr, std::array{c.as_view(), c.as_view()});
}

GSHARD_DETAIL_INLINE void launch_gemm(executor& space, const gemm_problem& problem) {
  bool is_finished = problem.epilogue.activation == nullptr;
  if (const auto batch = as_batch(problem)) {
    is_finished = launch_batch(space, problem, problem.group.front(), *batch) || is_finished;
  } else {
    gemm_problem plain = problem;
    plain.epilogue.is_relu = false;
    std::vector<column_major_gemm> calls;
    for (const matrix_product& product : problem.group) {
      if (suits_library(product) && problem.batch.size() == 1 && problem.depth.size() == 1) {
        calls.push_back(column_major_gemm::of(product, {}));
      } else {
        launch_batch(space, plain, product, problem.batch);
      }
    }
    if (!calls.empty()) blas_of(space).grouped(calls, problem.epilogue.accumulate);
  }
  if (!is_finished) activate_results(space, problem);
}

GSHARD_DETAIL_INLINE bool reads_sizes_on_device([[maybe_unused]] executor& space, [[maybe_unused]] dtype type) {
#ifdef GSHARD_HAS_CUTLASS
  static const bool is_wanted = switch_setting("GSHARD_CUTLASS").value_or(true);
  return is_wanted && is_narrow(type) && cutlass_runs_on(space.device());
#else
  return false;
#endif
}

GSHARD_DETAIL_INLINE void launch_cut_gemm(executor& space, const gemm_problem& problem) {
#ifdef GSHARD_HAS_CUTLASS
  if (suits_group_table(problem)) {
    const group_table table(space, problem);
    buffer workspace;
    const char* fault = run_cutlass(table.product(), space.device(), space.stream(), [&](std::size_t bytes) -> void* {
      return (workspace = space.allocate("gemm", static_cast<index_t>(bytes))).get();
    });
    if (fault != nullptr) fail(error_kind::backend, "CUTLASS's grouped GEMM: ", fault);
    return;
  }
#endif
  with_floating_accumulator(problem.factor_type, [&]<class A>(A /*type*/) {
    multiply_plainly<A>(space, problem, problem.group.front(), {});
  });
}

/// A warp reads a row of a panel.
GSHARD_DETAIL_INLINE int panel_columns(const executor& /*space*/) { return 32; }

GSHARD_DETAIL_INLINE bool multiplies_packed(const gemm_problem& /*problem*/, const matrix_product& /*product*/) {
  return false;
}

GSHARD_DETAIL_INLINE const char* gemm_name(dtype /*type*/) { return gpu_blas::name; }

}  // namespace gshard::detail
