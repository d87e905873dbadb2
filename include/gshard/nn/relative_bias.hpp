#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gshard/ops/from_host.hpp"
#include "gshard/ops/take.hpp"

namespace gshard {

namespace nn {

struct relative_bias_options {
  /// Keys after the query have half the buckets. Otherwise they share the first, as a causal mask hides them anyway.
  bool bidirectional = true;
  /// From here on, all distances share a bucket.
  std::int64_t max_distance = 128;
};

}  // namespace nn

namespace detail {

/// For a key that lies `ahead` of its query. Half of a side's buckets are exact, and the rest grow geometrically.
index_t relative_bucket(index_t ahead, index_t buckets, const nn::relative_bias_options& options);

}  // namespace detail

namespace nn {

/// T5's position bias [H, queries, keys] for attention, from a table [H, buckets] whose buckets are whole. The queries
/// are the last positions, if there are fewer of them than keys.
template <tensor Table>
[[nodiscard]] auto relative_bias(const Table& table, std::int64_t queries, std::int64_t keys,
                                 const relative_bias_options& options = {}) {
  using namespace detail;
  static_assert(Table::ndim == 2, "nn::relative_bias: the table must be [H, buckets]; reshape it");
  const index_t buckets = table.shape().back();
  const index_t exact = buckets / (options.bidirectional ? 4 : 2);
  if (exact < 1 || options.max_distance <= exact) {
    fail(error_kind::invalid_argument, "nn::relative_bias: ", buckets, " buckets do not fit a max_distance of ",
         options.max_distance, "; a side needs two or more, and fewer than twice that distance");
  }
  const auto diagonals = iota<index_t, spec<whole, whole>, 1>(table.mesh(), {queries, keys}) -
                         iota<index_t, spec<whole, whole>, 0>(table.mesh(), {queries, keys}) + (queries - 1);
  std::vector<index_t> by_diagonal(static_cast<std::size_t>(queries + keys));
  for (index_t ahead = 1 - keys; index_t & bucket : by_diagonal) bucket = relative_bucket(ahead++, buckets, options);
  return take<1>(take<1>(table, from_global<spec<whole>>(table.mesh(), {by_diagonal.size()}, by_diagonal)), diagonals);
}

}  // namespace nn

}  // namespace gshard
