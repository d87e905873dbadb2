#pragma once

// Tensors from a program's own data.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "gshard/ops/create.hpp"
#include "gshard/ops/read.hpp"
#include "gshard/ops/replica_check.hpp"

namespace gshard {
namespace detail {

template <class T, class Space = host_space>
struct adopted {
  std::span<const T> values;
  std::shared_ptr<const void> owner;
};

}  // namespace detail

/// Memory for `from_local` to use without a copy. gshard never writes to it. It must stay unchanged for as long as any
/// tensor uses it, and the tensors keep `owner` alive for that long. Where tensors live on a GPU, host memory is copied
/// after all.
template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range>
[[nodiscard]] detail::adopted<std::ranges::range_value_t<Range>> adopt(Range&& values,
                                                                       std::shared_ptr<const void> owner = {}) {
  return {std::forward<Range>(values), std::move(owner)};
}

namespace detail {

template <class = void>
void upload_shard(const array& to, const void* whole, index_t count) {
  if (count != product(to.shape)) {
    fail(error_kind::shape, "from_global: the shape ", to.shape, " has ", product(to.shape), " elements, but ", count,
         " were given");
  }
  if (to.space().is_dry()) return;
  const dims strides = row_major_strides(to.shape);
  const index_t first = first_position(to, strides);
  strided_loops<2> rows(to.local.shape, {strides, to.data().strides});
  strided_loops<2> outer = rows;
  const auto inner = outer.take_innermost();
  const index_t length = inner.strides[0] == 1 ? inner.extent : 1;
  if (inner.strides[0] == 1) rows = outer;
  const index_t width = bytes_of(to.type);
  const auto* source = static_cast<const std::byte*>(whole);
  // Each copy to a GPU waits for it, so rows are put together on the host first.
  std::vector<std::byte> gathered(host_reads_tensors || rows.size() == 1 ? 0
                                                                         : static_cast<std::size_t>(to.data().bytes()));
  for (index_t row = 0; row < rows.size(); ++row) {
    const auto [from, at] = rows.at(row);
    if (gathered.empty()) {
      to.space().to_device(to.storage.get() + at * width, source + (first + from) * width, length * width);
    } else {
      std::copy_n(source + (first + from) * width, length * width, gathered.begin() + at * width);
    }
  }
  to.space().to_device(to.storage.get(), gathered.data(), std::ssize(gathered));
}
GSHARD_DETAIL_COMPILED(upload_shard<>)

/// A collective: every rank's numbers, in rank order.
inline std::vector<index_t> gather_from_all(const char* operation, const context_ptr& ranks, const dims& numbers) {
  const grid& mesh = ranks->mesh();
  array mine = outline(operation, ranks, dtype::i64, {{in_mesh_order(mesh.all_axes())}, 0},
                       {index_t{mesh.size()} * numbers.size()});
  mine.storage = ranks->space().upload<index_t>(operation, numbers);
  const std::vector<index_t> by_position = host_copy<index_t>(operation, std::move(mine));
  std::vector<index_t> all;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    // A dry run has no other ranks, and takes them to be like this one.
    const index_t* theirs = ranks->space().is_dry()
                                ? numbers.begin()
                                : by_position.data() + index_t{mesh.position_of(rank)} * numbers.size();
    all.insert(all.end(), theirs, theirs + numbers.size());
  }
  return all;
}

/// A collective, so that ranks whose own piece is right throw too.
template <class = void>
void check_pieces(const array& x, index_t count) {
  const operation_span span(x, "from_local");
  // Unless every rank has this shape and a piece that fits it, the marks are unrelated, and none is their mean.
  hasher seen = hasher() << (count == x.local.size() ? -1 : x.ranks->rank());
  for (const index_t size : x.shape) seen = seen << size;
  const auto mark = static_cast<index_t>((seen << 0 << 0).value() >> 22U);
  const index_t total = all_reduce_host(*x.ranks, "from_local", mark, reduce_op::sum);
  if (count == x.local.size() && total == mark * x.ranks->mesh().size()) return;
  const std::vector<index_t> shapes = gather_from_all("from_local", x.ranks, x.shape);
  for (auto theirs = shapes.begin(); theirs != shapes.end(); theirs += x.shape.size()) {
    if (std::equal(theirs, theirs + x.shape.size(), shapes.begin())) continue;
    fail(error_kind::shape, "from_local: the shape is global, but ranks 0 and ",
         (theirs - shapes.begin()) / x.shape.size(),
         " gave different ones; pad the pieces to one length, or use from_uneven");
  }
  std::vector<index_t> expected(static_cast<std::size_t>(x.ranks->mesh().size()));
  for (std::size_t rank = 0; rank < expected.size(); ++rank) expected[rank] = x.box_of(static_cast<int>(rank)).size();
  fail(error_kind::shape, "from_local: ", x.shape, " as ", describe(x.placed, x.ranks->mesh().names),
       " needs pieces of ", joined(expected), " elements, but the ranks gave ",
       joined(gather_from_all("from_local", x.ranks, {count})), "; ask local_range for the sizes, or use from_uneven");
}
GSHARD_DETAIL_COMPILED(check_pieces<>)

}  // namespace detail

/// Every rank passes the whole array, in row-major order, and keeps its own part. Nothing is communicated.
template <class Spec, class Mesh, std::ranges::contiguous_range Range>
[[nodiscard]] auto from_global(const Mesh& mesh, const detail::shape_for<Spec>& shape, const Range& values) {
  using namespace detail;
  using T = std::ranges::range_value_t<Range>;
  array result = begin_value<T, Spec>("from_global", mesh, shape);
  const operation_span span(result, "from_global");
  upload_shard(result, std::ranges::data(values), std::ranges::ssize(values));
  return finish_value<T, Spec, Mesh>("from_global", std::move(result));
}

template <class Spec, class Mesh, class T>
[[nodiscard]] auto from_global(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                               std::initializer_list<T> values) {
  return from_global<Spec>(mesh, shape, std::span(values));
}

/// Takes back what `to_vector` gives, although its bits are packed.
template <class Spec, class Mesh>
[[nodiscard]] auto from_global(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                               const std::vector<bool>& values) {
  const auto flags = std::make_unique<bool[]>(values.size());  // NOLINT(modernize-avoid-c-arrays): no vector has bools
  std::ranges::copy(values, flags.get());
  return from_global<Spec>(mesh, shape, std::span(flags.get(), values.size()));
}

/// The part of a tensor of this shape and spec that is this rank's.
template <class Spec, class Mesh>
[[nodiscard]] shard_range<detail::spec_ndim<Spec>> local_range(const Mesh& mesh, const detail::shape_for<Spec>& shape) {
  using namespace detail;
  return to_range<spec_ndim<Spec>>(
      outline("local_range", access::context_of(mesh), {}, spec_layout<Mesh, Spec>, dims::from(shape)).local);
}

/// Each rank passes the part that `local_range` names, or its addend; replicas must have the same bits. It is a
/// collective, which checks the shape, the sizes and the replicas, and all ranks throw if any is wrong.
template <class Spec, class Mesh, class T, class Space>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> from_local(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                                                       const detail::adopted<T, Space>& memory) {
  using namespace detail;
  array result =
      outline("from_local", access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape));
  check_pieces(result, std::ssize(memory.values));
  result.adopted =
      std::same_as<Space, memory_space> && !result.space().is_dry() && result.space().owns(memory.values.data());
  result.storage =
      result.adopted ? detail::buffer(memory.owner, reinterpret_cast<std::byte*>(const_cast<T*>(memory.values.data())))
                     : result.space().upload("from_local", memory.values);
  check_replicas("from_local", result);
  return access::make<sharded_tensor<T, Mesh, Spec>>(std::move(result));
}

/// The same, from a copy of `values`.
template <class Spec, class Mesh, std::ranges::contiguous_range Range>
[[nodiscard]] auto from_local(const Mesh& mesh, const detail::shape_for<Spec>& shape, const Range& values) {
  using namespace detail;
  using T = std::ranges::range_value_t<Range>;
  array result =
      outline("from_local", access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape));
  check_pieces(result, std::ranges::ssize(values));
  result.storage = result.space().upload<T>("from_local", values);
  check_replicas("from_local", result);
  return access::make<sharded_tensor<T, Mesh, Spec>>(std::move(result));
}

}  // namespace gshard
