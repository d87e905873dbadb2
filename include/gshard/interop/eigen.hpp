#pragma once

#include <type_traits>

#include "gshard/base/eigen.hpp"
#include "gshard/core/local_view.hpp"

namespace gshard {

/// A row-major Eigen::Map whose columns are the last dimension, and whose rows are all the others. A shard of one
/// dimension is a column vector.
template <class T, std::size_t N>
[[nodiscard]] auto as_eigen(const local_view<T, N, host_space>& shard) {
  using element = std::remove_const_t<T>;
  using matrix = std::conditional_t<(N > 1), Eigen::Matrix<element, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
                                    Eigen::Matrix<element, Eigen::Dynamic, 1>>;
  const auto sizes = detail::dims::from(shard.shape());
  const int last = N > 1 ? sizes.size() - 1 : sizes.size();
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const matrix, matrix>>(
      shard.data(), detail::product(sizes, 0, last), detail::product(sizes, last));
}

}  // namespace gshard
