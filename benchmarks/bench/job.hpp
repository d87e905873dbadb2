#pragma once

// gshard-bench plans at run time, so it drives the untyped core that the typed API hands its plans to.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <gshard/base/impl/with_type.hpp>
#include <gshard/core/impl/mesh_request.hpp>
#include <gshard/core/impl/settings.hpp>
#include <gshard/gshard.hpp>
#include <string>
#include <vector>

namespace bench {

namespace gs = gshard;
using gs::detail::array;
using gs::detail::context_ptr;
using gs::detail::dims;
using gs::detail::dtype;
using gs::detail::grid;
using gs::detail::layout;

#define BENCH_NAME(x, id, T, accumulator, name, ...) name,
inline const std::vector<std::string> dtype_names{GSHARD_DETAIL_FLOAT_TYPES(BENCH_NAME, )};
#undef BENCH_NAME

/// Takes one of those. They are the first rows of the table of element types.
inline dtype dtype_named(const std::string& name) {
  return static_cast<dtype>(std::ranges::find(dtype_names, name) - dtype_names.begin());
}

/// Gives visit(T{}) for one of those types.
template <class Visit>
auto with_dtype(dtype type, const Visit& visit) {
  decltype(visit(float{})) result{};
  gs::detail::with_floating(type, [&](auto zero) { result = visit(zero); });
  return result;
}

/// A job on one rank, with its inputs made.
struct ready_job {
  std::function<array()> step;
  double flops = 0;  // of the whole mesh
  std::vector<std::string> shardings;
  std::vector<std::string> plan;
  double weight_bytes = 0;  // of the experts that have tokens, which a step must read
};

/// What is timed. It gives the same values on every mesh with the same axes, which is how it is checked.
struct job {
  std::function<ready_job(const context_ptr&)> prepare;
  std::function<double(const grid&)> bytes_per_rank;  // at least, on the busiest rank
  double result_bytes = 0;                            // of the whole result
};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  gs::detail::fail(gs::error_kind::invalid_argument, parts...);
}

/// Counted in a double, so that absurd sizes are refused rather than overflowing.
inline double elements_in(const dims& shape) {
  double count = 1;
  for (const std::int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

inline double bytes_in(double elements, dtype type) {
  return elements * static_cast<double>(gs::detail::bytes_of(type));
}

inline grid with_one_rank(grid mesh) {
  std::ranges::fill(mesh.sizes, 1);
  return mesh;
}

/// Axes of size 1 are left out.
inline std::string describe_sharding(const std::string& name, const array& x) {
  return gs::detail::text(name, ' ', x.shape, ' ',
                          describe(x.placed.without(x.ranks->unit_axes()), x.ranks->mesh().names));
}

}  // namespace bench
