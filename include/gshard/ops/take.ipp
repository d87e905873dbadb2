#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <utility>

#include "gshard/backend/map.hpp"
#include "gshard/backend/packing.hpp"
#include "gshard/core/impl/packed.hpp"
#include "gshard/core/reshard.hpp"
#include "gshard/ops/impl/index_check.hpp"
#include "gshard/ops/take.hpp"

namespace gshard::detail {

/// A shard [outer, length, inner], and the `count` indices that choose its rows.
struct indexed_rows {
  around_dim sizes;
  index_t first_index;
  index_t count;
  const index_t* indices;

  indexed_rows(const array& x, int dim, const array& chosen)
      : sizes(around_dim::of(x.local.shape, dim)),
        first_index(x.local.offset[dim]),
        count(chosen.local.size()),
        indices(chosen.values<index_t>()) {}

  /// -1 if this rank does not have it.
  [[nodiscard]] GSHARD_FUNCTION index_t row(index_t i) const {
    return indices[i] < first_index || indices[i] - first_index >= sizes.length ? -1 : indices[i] - first_index;
  }
};

template <class Word>
struct take_kernel {
  row_runs runs;
  indexed_rows rows;
  const Word* in;
  Word* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [taken, column, length] = runs.at(item);
    const index_t row = rows.row(taken % rows.count);
    Word* to = out + taken * rows.sizes.inner + column;
    const std::size_t bytes = static_cast<std::size_t>(length) * sizeof(Word);
    if (row < 0) {
      memset(to, 0, bytes);
    } else {
      memcpy(to, in + (taken / rows.count * rows.sizes.length + row) * rows.sizes.inner + column, bytes);
    }
  }
};

/// Links the indices that name one row into a list, in their order. Each work item owns every `parts`-th row and reads
/// all the indices, so it needs no atomics.
struct link_indices_kernel {
  static constexpr index_t parts = on_gpu ? 1024 : 1;

  indexed_rows rows;
  index_t* first;  // of each row that is named
  index_t* next;   // after each index, or -1

  GSHARD_FUNCTION void operator()(index_t part) const {
    for (index_t i = 0; i < rows.count; ++i) {
      if (const index_t row = rows.row(i); row >= 0 && row % parts == part) first[row] = -1;
    }
    for (index_t i = rows.count - 1; i >= 0; --i) {
      const index_t row = rows.row(i);
      if (row < 0 || row % parts != part) continue;
      next[i] = first[row];
      first[row] = i;
    }
  }
};

/// The first index of each list adds up the whole list, which may be long.
template <class T>
struct scatter_kernel {
  using A = accumulator_t<T>;
  using Sum = long_sum_t<T>;
  static constexpr std::size_t packs = on_gpu ? 1 : 16;

  row_runs runs;  // of the updates
  link_indices_kernel lists;
  const T* updates;
  A* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const indexed_rows& rows = lists.rows;
    const row_runs::run run = runs.at(item);
    const index_t outer = run.row / rows.count;
    const index_t start = run.row % rows.count;
    const index_t row = rows.row(start);
    if (row < 0 || lists.first[row] != start) return;
    A* to = out + (outer * rows.sizes.length + row) * rows.sizes.inner + run.start;
    std::array<pack<Sum>, packs> totals;
    const auto each_pack = [&](const auto& visit) {
      for (index_t at = 0; at < run.length; at += pack_length)
        visit(totals[static_cast<std::size_t>(at / pack_length)], at, pack_count(run.length - at));
    };
    each_pack([&](pack<Sum>& total, index_t at, index_t count) { total = pack_of<Sum>(load(to + at, count)); });
    for (index_t i = start; i >= 0; i = lists.next[i]) {
      const T* from = updates + (outer * rows.count + i) * rows.sizes.inner + run.start;
      each_pack([&](pack<Sum>& total, index_t at, index_t count) {
        total = apply_to_packs(add_op{}, total, pack_of<Sum>(load(from + at, count)));
      });
    }
    each_pack([&](const pack<Sum>& total, index_t at, index_t count) { store(total, to + at, count); });
  }
};

inline array taken(const char* operation, const array& x, int dim, const array& indices) {
  array result = uninitialized_like(operation, x, x.type, taken_layout(x.placed, dim, indices.placed),
                                    spliced(x.shape, dim, indices.shape));
  const indexed_rows rows(x, dim, indices);
  if (x.packed) {
    if (dim != 0 || !x.packed.is_transposed) fail_packed(operation, "the tensor, which is no transposed table,");
    unpack_rows(x.space(), matrix::dense(result.storage.get(), x.type, rows.count, rows.sizes.inner), matrix_of(x, 0),
                rows.indices, rows.first_index);
    return result;
  }
  const row_runs runs(rows.sizes.outer * rows.count, rows.sizes.inner);
  with_word(x.type, [&]<class Word>(Word /*type*/) {
    x.space().for_each(runs.size(), runs.cost(),
                       take_kernel<Word>{runs, rows, x.values<Word>(), result.values<Word>()});
  });
  return result;
}

/// Adds into an array of accumulators.
template <class T>
void scatter_into(const array& totals, int dim, const array& indices, const array& updates) {
  executor& space = totals.space();
  const indexed_rows rows(totals, dim, indices);
  const scratch links(space, "scatter_add", dtype::i64, {rows.sizes.length + rows.count});
  const link_indices_kernel lists{rows, as<index_t>(links.data.data), as<index_t>(links.data.data) + rows.sizes.length};
  space.for_each(link_indices_kernel::parts, rows.count, lists, 16 * rows.count);
  const row_runs runs(rows.sizes.outer * rows.count, rows.sizes.inner, scatter_kernel<T>::packs * lanes);
  space.for_each(runs.size(), runs.cost(),
                 scatter_kernel<T>{runs, lists, updates.values<T>(), totals.values<accumulator_t<T>>()});
}

struct wrap_index_op {
  index_t size;

  GSHARD_FUNCTION index_t operator()(index_t index) const { return index < 0 ? index + size : index; }
};

/// Checked, and with a negative index left only where it stands for none.
inline array usable_indices(const char* operation, const array& indices, index_t size, negative_index meaning) {
  check_index_range(operation, indices, meaning == negative_index::none ? any_negative : -size, size);
  if (meaning == negative_index::none) return indices;
  array wrapped = uninitialized_like(operation, indices, dtype::i64);
  map<index_t, index_t>(indices.space(), wrap_index_op{size}, wrapped.data(), indices.data());
  return wrapped;
}

GSHARD_DETAIL_INLINE variable take_variable(const char* operation, const variable& x, int dim, const array& given,
                                            negative_index meaning) {
  const operation_span span(x, operation);
  check_same_mesh(operation, x, given);
  const array indices = usable_indices(operation, given, x.shape[dim], meaning);
  return recorded(taken(operation, x, dim, indices), {source_of(x)}, [=, form = form_of(x)](pullback& back) {
    const layout placed{form.placed.splits, indices.placed.split_axes()};
    back.give_patch(0, outline(operation, form.ranks, accumulator_of(form.type), placed, form.shape),
                    [dim, indices, dy = back.take()](const array& total) {
                      with_floating(dy.type, [&]<class T>(T /*type*/) { scatter_into<T>(total, dim, indices, dy); });
                    });
  });
}

template <class T>
variable scatter_variable(variable& x, int dim, const array& given, const variable& updates) {
  static constexpr const char* operation = "scatter_add";
  const operation_span span(x, operation);
  check_same_mesh(operation, x, given);
  check_same_mesh(operation, x, updates);
  const array indices = usable_indices(operation, given, x.shape[dim], negative_index::from_the_end);
  if (updates.shape != spliced(x.shape, dim, indices.shape)) {
    fail(error_kind::shape, operation, ": indices of ", indices.shape, " into dimension ", dim, " of ", x.shape,
         " need updates of ", spliced(x.shape, dim, indices.shape), ", not ", updates.shape);
  }
  const std::array sources{source_of(x), source_of(updates)};
  const layout placed{x.placed.splits, x.placed.partial | indices.placed.split_axes()};
  const array addends =
      reshard(operation, updates, {spliced(x.placed.splits, dim, indices.placed.splits), x.placed.partial});
  array totals =
      writable(operation, converted(operation, reshard(operation, std::move(x), placed), dtype_of<accumulator_t<T>>));
  scatter_into<T>(totals, dim, indices, addends);
  return recorded(converted(operation, std::move(totals), dtype_of<T>), sources, [dim, indices](pullback& back) {
    const array dy = back.take();
    if (back.wants(1)) back.give(1, taken(operation, dy, dim, indices));
    back.give(0, dy);
  });
}

}  // namespace gshard::detail
