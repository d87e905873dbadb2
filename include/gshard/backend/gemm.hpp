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

/// The backend's part of `gemm`, in which no size is 0.
void launch_gemm(executor& space, const gemm_problem& problem);

/// The library that multiplies this floating-point type.
const char* gemm_name(dtype type);

}  // namespace gshard::detail
