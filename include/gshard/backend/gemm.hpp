#pragma once

// The one description of matrix products. Einsum, linear layers, experts and convolution fill it in, and each backend
// implements the functions at the end.

#include <concepts>
#include <span>

#include "gshard/backend/loops.hpp"
#include "gshard/backend/map.hpp"
#include "gshard/backend/matrix.hpp"
#include "gshard/base/impl/with_type.hpp"

namespace gshard::detail {

struct relu_op;

/// What is done with the sums, before they are rounded to the type of c.
struct gemm_epilogue {
  bool accumulate = false;           // adds what c holds
  map_routine activation = nullptr;  // and then applies this
  bool is_relu = false;              // which a GPU's library can do itself

  /// Applies an empty functor, to products of a floating-point type.
  template <class Op>
  static gemm_epilogue applying(dtype type) {
    gemm_epilogue epilogue{.is_relu = std::same_as<Op, relu_op>};
    with_floating_accumulator(type, [&]<class A>(A /*type*/) { epilogue.activation = routine_of<Op, A, A>; });
    return epilogue;
  }
};

/// Cuts one product into parts whose sizes the host does not know. Either the rows of a and c are cut, and each part
/// has its own b, or the depth is, and each has its own c.
struct device_cuts {
  const index_t* offsets = nullptr;  // on the device: where each part starts, and then the whole size
  index_t count = 0;
  index_t stride = 0;  // from one part's own matrix to the next's
  bool along_depth = false;

  [[nodiscard]] GSHARD_FUNCTION index_t part_at(index_t position) const {
    index_t part = 0;
    for (index_t end = count; end - part > 1;) {
      const index_t middle = (part + end) / 2;
      (offsets[middle] <= position ? part : end) = middle;
    }
    return part;
  }
};

struct gemm_problem {
  /// One product, or several of any sizes, such as the experts'. They share their types. Each matrix suits GEMM,
  /// unless the executor tiles for a cache. A b may be packed, and then neither loop below may move it.
  std::span<const matrix_product> group;
  /// a and b count as values of this type, and may be stored as any that `copy_converting` turns into it. A packed b
  /// counts as it is stored, and a quantised one may round a further. The sums are the type's accumulators, and c may
  /// have any type with the same.
  dtype factor_type = dtype::f32;
  gemm_epilogue epilogue = {};  // NOLINT(readability-redundant-member-init): so that a caller may leave it out
  /// The whole group is repeated at each of these offsets of a, b and c.
  strided_loops<3> batch = {};  // NOLINT(readability-redundant-member-init)
  /// Each product is summed over these offsets of a and b.
  strided_loops<2> depth = {};  // NOLINT(readability-redundant-member-init)
  /// For a single floating-point product that is not packed, with neither loop, and only if `takes_cuts` says so.
  device_cuts cuts = {};  // NOLINT(readability-redundant-member-init)
};

/// Any size may be 0. The work is counted for traces, and skipped in a dry run.
void gemm(executor& space, const gemm_problem& problem);

struct owned_matrix {
  buffer owner;  // null if the values are someone else's
  matrix values;
};

/// The width of the panels that this backend wants packed matrices in.
int panel_columns(const executor& space);

/// If not, `gemm` unpacks b for it, a slab at a time.
bool multiplies_packed(const gemm_problem& problem, const matrix_product& product);

/// Whether the backend has a fast product with cuts for this type.
bool reads_sizes_on_device(executor& space, dtype type);

/// Whether this problem can keep its cuts. If not, the caller must read them and give a group.
bool takes_cuts(const gemm_problem& problem);

/// The backend's part of `gemm` for a problem with cuts, less the activation.
void launch_cut_gemm(executor& space, const gemm_problem& problem);

/// The backend's part of `gemm` for any other, in which no size is 0.
void launch_gemm(executor& space, const gemm_problem& problem);

/// The library that multiplies this floating-point type.
const char* gemm_name(dtype type);

}  // namespace gshard::detail
