#pragma once

#include <span>
#include <type_traits>

#include "gshard/base/impl/eigen.hpp"
#include "gshard/ops/uneven.hpp"

namespace gshard {
namespace detail {

template <>
struct same_bits<Eigen::bfloat16> {
  using type = bfloat16;
};

template <>
struct same_bits<Eigen::half> {
  using type = float16;
};

template <class T>
using eigen_scalar = std::conditional_t<std::same_as<T, bfloat16>, Eigen::bfloat16,
                                        std::conditional_t<std::same_as<T, float16>, Eigen::half, T>>;

template <class Dense>
using row_major_for = Eigen::Array<typename Dense::Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Dense>
auto elements_of(const Dense& rows) {
  return std::span(rows.data(), static_cast<std::size_t>(rows.size()));
}

/// A matrix's columns must be the last dimensions, or it is probably transposed. A vector fits any shape.
template <class Dense>
bool has_columns_of(const Dense& values, const dims& shape) {
  bool fits = values.rows() <= 1 || values.cols() <= 1;
  for (int d = 0; d <= shape.size(); ++d) fits = fits || values.cols() == product(shape, d);
  return fits;
}

inline void check_columns(const char* operation, bool fit) {
  if (!fit)
    fail(error_kind::shape, operation, ": a matrix's columns are not the last dimensions; transpose or reshape it");
}

}  // namespace detail

/// A row-major Eigen::Map whose columns are the last dimension, and whose rows are all the others. A shard of one
/// dimension is a column vector. With this header, bfloat16 and float16 convert to and from Eigen::bfloat16 and
/// Eigen::half, which are the scalars of their maps.
template <class T, std::size_t N>
[[nodiscard]] auto as_eigen(const local_view<T, N, host_space>& shard) {
  using element = detail::eigen_scalar<std::remove_const_t<T>>;
  using matrix = std::conditional_t<(N > 1), Eigen::Matrix<element, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                                    Eigen::Matrix<element, Eigen::Dynamic, 1>>;
  const auto sizes = detail::dims::from(shard.shape());
  const int last = N > 1 ? sizes.size() - 1 : sizes.size();
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const matrix, matrix>>(
      reinterpret_cast<std::conditional_t<std::is_const_v<T>, const element, element>*>(shard.data()),
      detail::product(sizes, 0, last), detail::product(sizes, last));
}

/// These take any matrix, array or expression of Eigen's, and read it row by row, however it is stored. Its columns
/// must be the last dimension, or the last few.
template <class Spec, class Mesh, class Dense>
[[nodiscard]] auto from_global(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                               const Eigen::DenseBase<Dense>& values) {
  detail::check_columns("from_global", detail::has_columns_of(values, detail::dims::from(shape)));
  return from_global<Spec>(mesh, shape, detail::elements_of(detail::row_major_for<Dense>(values.derived())));
}

template <class Spec, class Mesh, class Dense>
[[nodiscard]] auto from_local(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                              const Eigen::DenseBase<Dense>& values) {
  const bool fits = detail::has_columns_of(values, detail::dims::from(local_range<Spec>(mesh, shape).shape));
  detail::check_columns("from_local", mesh.all_reduce(fits, reduce_op::min));
  return from_local<Spec>(mesh, shape, detail::elements_of(detail::row_major_for<Dense>(values.derived())));
}

template <int Dim, class Spec, class Mesh, class Dense>
[[nodiscard]] auto from_uneven(const Mesh& mesh, const detail::shape_for<Spec>& piece,
                               const Eigen::DenseBase<Dense>& values) {
  const bool fits = detail::has_columns_of(values, detail::dims::from(piece));
  detail::check_columns("from_uneven", mesh.all_reduce(fits, reduce_op::min));
  return from_uneven<Dim, Spec>(mesh, piece, detail::elements_of(detail::row_major_for<Dense>(values.derived())));
}

}  // namespace gshard
