#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/uneven.hpp"

namespace gshard::detail {

/// Where each shard's piece starts along `dim`, and then the total, from every rank's element count and piece shape.
inline std::vector<index_t> piece_starts(const char* operation, const context_ptr& ranks, axis_list split, int dim,
                                         const dims& piece, index_t count) {
  const grid& mesh = ranks->mesh();
  const std::vector<index_t> counts = gather_from_all(operation, ranks, {count});
  const std::vector<index_t> shapes = gather_from_all(operation, ranks, piece);
  const auto shape_of = [&](int rank) {
    const auto ndim = static_cast<std::size_t>(piece.size());
    return dims::from(std::span(shapes).subspan(static_cast<std::size_t>(rank) * ndim, ndim));
  };
  std::vector<index_t> starts(static_cast<std::size_t>(mesh.size(split.set())) + 1, -1);
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const dims theirs = shape_of(rank);
    check_shape(operation, theirs);
    if (product(theirs) != counts[static_cast<std::size_t>(rank)]) {
      fail(error_kind::shape, operation, ": rank ", rank, " gave ", counts[static_cast<std::size_t>(rank)],
           " elements for a piece of ", theirs);
    }
    index_t& length = starts[static_cast<std::size_t>(mesh.shard_index(rank, split)) + 1];
    if (length < 0) length = theirs[dim];
    if (theirs != with_size(shape_of(0), dim, length)) {
      fail(error_kind::shape, operation, ": rank ", rank, "'s piece is ", theirs, ", but must be ",
           with_size(shape_of(0), dim, length), ": pieces may differ only along Dim, and replicas not at all");
    }
  }
  starts[0] = 0;
  for (std::size_t i = 1; i < starts.size(); ++i) starts[i] += starts[i - 1];
  return starts;
}

/// Where each rank's piece lies in the whole.
struct uneven_pieces {
  const grid* mesh;
  axis_list split;
  int dim;
  dims own;
  std::vector<index_t> starts;

  box operator()(int rank) const {
    const auto shard = static_cast<std::size_t>(mesh->shard_index(rank, split));
    box part{dims::filled(own.size(), 0), own};
    part.set(dim, {starts[shard], starts[shard + 1] - starts[shard]});
    return part;
  }
};

GSHARD_DETAIL_INLINE array from_pieces(const context_ptr& ranks, dtype type, const layout& placed, int dim,
                                       const dims& piece, const void* values, index_t count) {
  const char* const operation = "from_uneven";
  const operation_span span(*ranks, operation);
  const uneven_pieces pieces{&ranks->mesh(), placed[dim], dim, piece,
                             piece_starts(operation, ranks, placed[dim], dim, piece, count)};
  array given = outline(operation, ranks, type, placed, with_size(piece, dim, pieces.starts.back()));
  given.local = pieces(ranks->rank());
  allocate(operation, given);
  given.space().to_device(given.storage.get(), values, count * bytes_of(type));
  check_replicas(operation, given);
  const axis_set axes = placed[dim].set();
  if (!ranks->spans_ranks(axes)) return given;

  array result = uninitialized_like(operation, given, type);
  const group& members = ranks->group_along(axes);
  ranks->all_to_all(collective::exchange, call_for(collective::exchange, operation, axes, given, placed),
                    overlaps(given, members, result), overlaps(result, members, pieces));
  return result;
}

GSHARD_DETAIL_INLINE array own_piece(const array& x, int dim, index_t length) {
  const char* const operation = "to_uneven";
  const operation_span span(x, operation);
  const dims piece = with_size(x.shape, dim, length);
  const index_t count = length >= 0 && length <= x.shape[dim] ? product(piece) : -1;
  const axis_list split = x.placed[dim];
  if (all_reduce_host<index_t>(*x.ranks, operation, count, reduce_op::min) < 0)
    fail(error_kind::shape, "to_uneven: a rank's length is not from 0 to ", x.shape[dim]);
  const uneven_pieces pieces{&x.ranks->mesh(), split, dim, piece,
                             piece_starts(operation, x.ranks, split, dim, piece, count)};
  if (pieces.starts.back() != x.shape[dim] && !x.space().is_dry())
    fail(error_kind::shape, "to_uneven: the lengths sum to ", pieces.starts.back(), ", not to ", x.shape[dim]);
  if (!x.ranks->spans_ranks(split.set())) return x;

  array result = outline(operation, x.ranks, x.type, x.placed, x.shape);
  result.local = pieces(x.ranks->rank());
  allocate(operation, result);
  const group& members = x.ranks->group_along(split.set());
  x.ranks->all_to_all(collective::exchange, call_for(collective::exchange, operation, split.set(), x, x.placed),
                      overlaps(x, members, pieces), overlaps(result, members, x));
  return result;
}

}  // namespace gshard::detail
