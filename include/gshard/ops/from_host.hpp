#pragma once

// Tensors from a program's own data.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <ranges>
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

void upload_shard(const array& to, const void* whole, index_t count);

/// Gives a form the elements of a view, which `owner` keeps alive. They are copied only if they are not dense and
/// aligned, in the memory where this rank's tensors live. A collective, which checks the sizes and the replicas.
array with_borrowed(const char* operation, array form, const view& given, bool is_in_memory_space,
                    const std::shared_ptr<const void>& owner);

/// A collective: every rank's numbers, in rank order.
std::vector<index_t> gather_from_all(const char* operation, const context_ptr& ranks, const dims& numbers);

/// A collective, so that ranks whose own piece is right throw too.
void check_pieces(const char* operation, const array& x, index_t count);

}  // namespace detail

/// Every rank passes the whole array, in row-major order, and keeps its own part. Nothing is communicated.
template <class Spec, class Mesh, std::ranges::contiguous_range Range>
[[nodiscard]] auto from_global(const Mesh& mesh, const detail::shape_for<Spec>& shape, const Range& values) {
  using namespace detail;
  using T = element_for<std::ranges::range_value_t<Range>>;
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
[[nodiscard]] auto from_local(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                              const detail::adopted<T, Space>& memory) {
  using namespace detail;
  array result = outline("from_local", access::context_of(mesh), dtype_of<element_for<T>>, spec_layout<Mesh, Spec>,
                         dims::from(shape));
  const view given = view::dense(reinterpret_cast<std::byte*>(const_cast<T*>(memory.values.data())), result.type,
                                 dims{static_cast<index_t>(memory.values.size())});
  return access::make<sharded_tensor<element_for<T>, Mesh, Spec>>(
      with_borrowed("from_local", std::move(result), given, std::same_as<Space, memory_space>, memory.owner));
}

/// The same, from a copy of `values`.
template <class Spec, class Mesh, std::ranges::contiguous_range Range>
[[nodiscard]] auto from_local(const Mesh& mesh, const detail::shape_for<Spec>& shape, const Range& values) {
  using namespace detail;
  using T = element_for<std::ranges::range_value_t<Range>>;
  array result =
      outline("from_local", access::context_of(mesh), dtype_of<T>, spec_layout<Mesh, Spec>, dims::from(shape));
  check_pieces("from_local", result, std::ranges::ssize(values));
  result.storage = result.space().upload<std::ranges::range_value_t<Range>>("from_local", values);
  check_replicas("from_local", result);
  return access::make<sharded_tensor<T, Mesh, Spec>>(std::move(result));
}

}  // namespace gshard
