#pragma once

// Cutting and joining along one dimension. If it is split, each rank receives just the elements that it lacks.

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/elementwise_rule.hpp"

namespace gshard {
namespace detail {

/// Copies each element of `from` to the place in `to` that is `shift` further along `dim`, if there is one. The two
/// have one layout.
template <class = void>
void copy_shifted(const char* operation, const array& to, array from, int dim, index_t shift) {
  const auto shifted_box = [&](int rank) {
    box part = from.box_of(rank);
    part.offset[dim] += shift;
    return part;
  };
  from.local = shifted_box(to.ranks->rank());
  const axis_set axes = to.placed[dim].set();
  if (!to.ranks->spans_ranks(axes)) {
    const box part = overlap(to.local, from.local);
    return copy(to.space(), to.data(part), from.data(part));
  }
  call c = call_for(collective::exchange, operation, axes, from, to.placed);
  c.arguments = (hasher(c.arguments) << dim << shift << to.shape[dim]).value();
  const group& members = to.ranks->group_along(axes);
  to.ranks->all_to_all(collective::exchange, c, overlaps(from, members, to), overlaps(to, members, shifted_box));
}
GSHARD_DETAIL_COMPILED(copy_shifted<>)

inline array sliced(const char* operation, const array& x, int dim, interval range) {
  array result = uninitialized(operation, x.ranks, x.type, x.placed, with_size(x.shape, dim, range.size));
  copy_shifted(operation, result, x, dim, -range.offset);
  return result;
}

/// Like `copy_shifted`, but it adds to accumulators.
template <class = void>
void add_shifted(const array& total, const array& from, int dim, index_t shift) {
  array arrived = outline("slice", total.ranks, from.type, total.placed, total.shape);
  arrived.local.set(dim, overlap(total.local[dim], {shift, from.shape[dim]}));
  if (total.ranks->spans_ranks(total.placed[dim].set())) {
    allocate("slice", arrived);
    copy_shifted("slice", arrived, from, dim, shift);
  } else {
    arrived.storage = from.storage;
  }
  with_floating(from.type, [&]<class T>(T /*type*/) {
    using A = accumulator_t<T>;
    map<A, A, T>(total.space(), add_op{}, total.data(arrived.local), total.data(arrived.local), arrived.data());
  });
}

inline void check_alike_but_along(const char* operation, const array& a, const array& b, int dim) {
  check_same_mesh(operation, a, b);
  if (with_size(a.shape, dim, 0) == with_size(b.shape, dim, 0)) return;
  fail(error_kind::shape, operation, ": ", a.shape, " and ", b.shape, " differ outside dimension ", dim);
}

template <class = void>
variable slice_variable(const variable& x, int dim, index_t start, index_t stop) {
  const operation_span span(x, "slice");
  if (start < 0 || start > stop || stop > x.shape[dim]) {
    fail(error_kind::shape, "slice: ", start, " to ", stop, " is not a range of dimension ", dim, " of ", x.shape);
  }
  return recorded(sliced("slice", x, dim, {start, stop - start}), {source_of(x)}, [=, shape = x.shape](pullback& back) {
    const array dy = back.take();
    back.give_patch(0, outline("slice", dy.ranks, accumulator_of(dy.type), dy.placed, shape),
                    [=](const array& total) { add_shifted(total, dy, dim, start); });
  });
}
GSHARD_DETAIL_COMPILED(slice_variable<>)

template <class = void>
variable concat_variables(std::span<const variable> parts, int dim, const layout& placed) {
  if (parts.empty()) fail(error_kind::shape, "concat: there are no tensors");
  const operation_span span(parts.front(), "concat");
  std::vector<interval> ranges;
  std::vector<value_id> sources;
  index_t length = 0;
  for (const variable& part : parts) {
    check_alike_but_along("concat", parts.front(), part, dim);
    ranges.push_back({std::exchange(length, length + part.shape[dim]), part.shape[dim]});
    sources.push_back(source_of(part));
  }
  array result = uninitialized("concat", parts.front().ranks, parts.front().type, placed,
                               with_size(parts.front().shape, dim, length));
  for (std::size_t i = 0; i < parts.size(); ++i) {
    copy_shifted("concat", result, reshard("concat", parts[i], placed), dim, ranges[i].offset);
  }
  return recorded(std::move(result), sources, [dim, ranges](pullback& back) {
    const array dy = back.take();
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (back.wants(i)) back.give(i, sliced("concat", dy, dim, ranges[i]));
    }
  });
}
GSHARD_DETAIL_COMPILED(concat_variables<>)

}  // namespace detail

/// The elements from `start` up to `stop` along `Dim`, as a copy with the same spec.
template <int Dim, tensor X>
[[nodiscard]] X slice(const X& x, std::int64_t start, std::int64_t stop) {
  using namespace detail;
  return access::make<X>(slice_variable(access::get("slice", x), dim_index<X, Dim>, start, stop));
}

/// Joins tensors along `Dim`. Their splits must fit as for an addition.
template <int Dim, tensor First, tensor... More>
[[nodiscard]] auto concat(const First& first, const More&... more) {
  using namespace detail;
  constexpr bool same_dims = ((More::ndim == First::ndim) && ...);
  constexpr auto rule =
      same_dims ? uniform_rule<domain::any, linearity::sum, First, More...> : elementwise_rule{{}, layout_of<First>};
  static_assert(same_dims, "concat: the tensors differ in their number of dimensions; reshape one");
  GSHARD_DETAIL_CHECK_ELEMENTWISE("concat", rule);
  using result = tensor_for<element_of<First>, mesh_of<First>, rule.result>;
  const std::array<variable, 1 + sizeof...(More)> parts{access::get("concat", first), access::get("concat", more)...};
  return access::make<result>(concat_variables(parts, dim_index<First, Dim>, layout_of<result>));
}

template <int Dim, tensor X>
[[nodiscard]] X concat(const std::vector<X>& tensors) {
  using namespace detail;
  std::vector<variable> parts;
  parts.reserve(tensors.size());
  for (const X& x : tensors) parts.push_back(access::get("concat", x));
  return access::make<X>(concat_variables(parts, dim_index<X, Dim>, layout_of<X>));
}

}  // namespace gshard
