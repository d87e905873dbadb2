#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "gshard/backend/fold.hpp"
#include "gshard/core/reductions.hpp"
#include "gshard/ops/replica_check.hpp"
#include "gshard/sharding/spec_layout.hpp"

namespace gshard::detail {

/// Mixes each element's bits with its position, so that their sum is a checksum.
template <class Word>
struct mixed_words {
  const Word* words;

  GSHARD_FUNCTION pack<index_t> operator()(index_t /*row*/, index_t column, index_t count) const {
    constexpr std::uint64_t odd = 0x9E3779B97F4A7C15U;
    pack<index_t> mixed{};
    for (index_t i = 0; i < count; ++i) {
      Word word;
      memcpy(&word, words + column + i, sizeof(word));
      std::uint64_t bits = word + static_cast<std::uint64_t>(column + i + 1) * odd;
      bits = (bits ^ (bits >> 32U)) * odd;
      bits = (bits ^ (bits >> 29U)) * odd;
      mixed[static_cast<std::size_t>(i)] = static_cast<index_t>(bits ^ (bits >> 32U));
    }
    return mixed;
  }
};

GSHARD_DETAIL_INLINE void check_replicas(const char* operation, const array& x) {
  const grid& mesh = x.ranks->mesh();
  const axis_set replicas = mesh.all_axes() & ~x.placed.used_axes();
  if (!x.ranks->spans_ranks(replicas) || x.space().is_dry()) return;
  const operation_span span(x, operation);
  const scratch total(x.space(), operation, dtype::i64, {});
  with_word(x.type, [&]<class Word>(Word /*type*/) {
    fold_rows<add_op>(x.space(), 1, x.local.size(), mixed_words<Word>{x.values<Word>()}, as<index_t>(total.data.data));
  });
  index_t checksum = 0;
  x.space().to_host(&checksum, total.data.data, sizeof(checksum));
  const index_t shard = mesh.shard_index(x.ranks->rank(), in_mesh_order(x.placed.used_axes()));
  const auto mark = static_cast<index_t>((hasher() << checksum << shard << 0).value() >> 22U);  // so no sum overflows
  const index_t times = mesh.is_first_along(x.ranks->rank(), replicas) ? mesh.size(replicas) - 1 : -1;
  if (all_reduce_host(*x.ranks, operation, times * mark, reduce_op::sum) == 0) return;
  fail(error_kind::invalid_argument, operation, ": ", describe(x.placed, mesh.names), " replicates the tensor over ",
       describe_axes(replicas & ~x.ranks->unit_axes(), mesh.names),
       ", but ranks there gave different values; split a dimension by that, or make the spec partial over it");
}

}  // namespace gshard::detail
