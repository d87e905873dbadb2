#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

#include "gshard/backend/copy.hpp"
#include "gshard/ops/from_host.hpp"
#include "gshard/ops/impl/create.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE void upload_shard(const array& to, const void* whole, index_t count) {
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
  // Each copy to a GPU is a call into its driver, so rows are put together on the host first.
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

GSHARD_DETAIL_INLINE std::vector<index_t> gather_from_all(const char* operation, const context_ptr& ranks,
                                                          const dims& numbers) {
  const grid& mesh = ranks->mesh();
  array mine = outline(operation, ranks, dtype::i64, {{in_mesh_order(mesh.all_axes())}, 0},
                       {index_t{mesh.size()} * numbers.size()});
  mine.storage = ranks->space().upload<index_t>(operation, numbers);
  const std::vector<index_t> by_position = host_copy<index_t>(operation, mine);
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

GSHARD_DETAIL_INLINE void check_pieces(const char* operation, const array& x, index_t count) {
  const operation_span span(x, operation);
  // Unless every rank has this shape and a piece that fits it, the marks are unrelated, and none is their mean.
  hasher seen = hasher() << (count == x.local.size() ? -1 : x.ranks->rank());
  for (const index_t size : x.shape) seen = seen << size;
  const auto mark = static_cast<index_t>((seen << 0 << 0).value() >> 22U);
  const index_t total = all_reduce_host(*x.ranks, operation, mark, reduce_op::sum);
  if (count == x.local.size() && total == mark * x.ranks->mesh().size()) return;
  const std::vector<index_t> shapes = gather_from_all(operation, x.ranks, x.shape);
  for (auto theirs = shapes.begin(); theirs != shapes.end(); theirs += x.shape.size()) {
    if (std::equal(theirs, theirs + x.shape.size(), shapes.begin())) continue;
    fail(error_kind::shape, operation, ": the shape is global, but ranks 0 and ",
         (theirs - shapes.begin()) / x.shape.size(),
         " gave different ones; pad the pieces to one length, or use from_uneven");
  }
  std::vector<index_t> expected(static_cast<std::size_t>(x.ranks->mesh().size()));
  for (std::size_t rank = 0; rank < expected.size(); ++rank) expected[rank] = x.box_of(static_cast<int>(rank)).size();
  fail(error_kind::shape, operation, ": ", x.shape, " as ", describe(x.placed, x.ranks->mesh().names),
       " needs pieces of ", joined(expected), " elements, but the ranks gave ",
       joined(gather_from_all(operation, x.ranks, {count})), "; ask local_range for the sizes, or use from_uneven");
}

GSHARD_DETAIL_INLINE array with_borrowed(const char* operation, array form, const view& given, bool is_in_memory_space,
                                         const std::shared_ptr<const void>& owner) {
  check_pieces(operation, form, given.size());
  const operation_span span(form, operation);
  executor& space = form.space();
  const index_t width = bytes_of(given.type);
  // The bytes from the lowest element to the highest, counted from the first.
  interval covered{0, given.size() == 0 ? 0 : width};
  for (int d = 0; d < given.shape.size() && covered.size > 0; ++d) {
    const index_t reach = (given.shape[d] - 1) * given.strides[d] * width;
    covered = {covered.offset + std::min<index_t>(reach, 0), covered.size + std::abs(reach)};
  }
  form.adopted = is_in_memory_space && !space.is_dry() && space.owns(given.data) &&
                 reinterpret_cast<std::intptr_t>(given.data) % width == 0;
  std::byte* const lowest = given.data + covered.offset;
  form.storage = form.adopted ? buffer(owner, lowest) : space.upload(operation, lowest, covered.size);
  if (!given.is_dense()) {
    const array strided = std::exchange(form, uninitialized_like(operation, form, form.type));
    copy(space, form.data(), {strided.storage.get() - covered.offset, given.type, given.shape, given.strides});
    space.fence();  // the owner may go from here on
  }
  check_replicas(operation, form);
  return form;
}

}  // namespace gshard::detail
