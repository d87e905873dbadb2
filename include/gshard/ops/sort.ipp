#pragma once

// A merge sort of integer keys, which is the same for every element type.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "gshard/backend/map.hpp"
#include "gshard/core/impl/reshard.hpp"
#include "gshard/ops/sort.hpp"
#include "gshard/ops/take_along.hpp"

namespace gshard::detail {

struct sort_entry {
  std::uint64_t key;
  index_t index;
};

/// In the values' order, with NaN last and the two zeros equal.
template <class A>
GSHARD_FUNCTION std::uint64_t sort_key(A value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63U;
  if constexpr (std::floating_point<A>) {
    const auto bits = std::bit_cast<std::uint64_t>(value == 0 ? 0.0 : static_cast<double>(value));
    return is_nan(value) ? ~std::uint64_t{0} : (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<std::uint64_t>(static_cast<std::int64_t>(value)) ^ sign;
  }
}

/// Each line along the dimension is a row of entries.
struct sorted_lines {
  around_dim sizes;
  row_runs runs;

  /// Calls visit(entry's position, index in its line, element's position).
  template <class Visit>
  GSHARD_FUNCTION void each_of(index_t item, const Visit& visit) const {
    const auto [line, start, length] = runs.at(item);
    const index_t first = line / sizes.inner * sizes.length * sizes.inner + line % sizes.inner;
    for (index_t i = start; i < start + length; ++i) visit(line * sizes.length + i, i, first + i * sizes.inner);
  }
};

template <class T>
struct sort_keys_kernel {
  sorted_lines lines;
  std::uint64_t flip;
  const T* in;
  sort_entry* entries;

  GSHARD_FUNCTION void operator()(index_t item) const {
    lines.each_of(item, [&](index_t entry, index_t index, index_t element) {
      entries[entry] = {sort_key(widened(in[element])) ^ flip, index};
    });
  }
};

struct sorted_indices_kernel {
  sorted_lines lines;
  const sort_entry* entries;
  index_t* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    lines.each_of(item,
                  [&](index_t entry, index_t /*index*/, index_t element) { out[element] = entries[entry].index; });
  }
};

/// Merges neighbouring sorted stretches of `width` entries. A work item makes one run of the output, and finds by
/// bisection where that starts in the two stretches, so that one long line keeps every worker busy.
struct merge_kernel {
  sorted_lines lines;
  index_t width;
  const sort_entry* in;
  sort_entry* out;

  GSHARD_FUNCTION void operator()(index_t item) const {
    const auto [line, start, length] = lines.runs.at(item);
    const index_t base = line * lines.sizes.length;
    for (index_t first = start - start % (2 * width); first < start + length; first += 2 * width) {
      const index_t middle = std::min(first + width, lines.sizes.length);
      const index_t last = std::min(middle + width, lines.sizes.length);
      merge(base + first, base + middle, base + last, base + std::max(start, first),
            base + std::min(start + length, last));
    }
  }

  /// Writes the outputs from `at` up to `stop`.
  GSHARD_FUNCTION void merge(index_t first, index_t middle, index_t last, index_t at, index_t stop) const {
    index_t left = std::max(first, at - (last - middle));
    for (index_t bound = std::min(middle, at); left < bound;) {
      const index_t probe = (left + bound) / 2;
      if (in[middle + at - probe - 1].key < in[probe].key) {
        bound = probe;
      } else {
        left = probe + 1;
      }
    }
    index_t right = middle + at - left;
    for (; at < stop && left < middle && right < last; ++at) {
      const auto takes_right = static_cast<index_t>(in[right].key < in[left].key);
      out[at] = in[left + takes_right * (right - left)];
      right += takes_right;
      left += 1 - takes_right;
    }
    for (index_t rest = left < middle ? left : right; at < stop; ++at) out[at] = in[rest++];
  }
};

inline void sort_indices(const kernel_call& call, int dim, sort_order order) {
  const array& x = call.inputs[0];
  executor& space = x.space();
  const around_dim sizes = around_dim::of(x.local.shape, dim);
  const sorted_lines lines{sizes, {sizes.outer * sizes.inner, sizes.length}};
  const index_t bytes = x.local.size() * index_t{sizeof(sort_entry)};
  const auto run = [&](const auto& kernel) { space.for_each(lines.runs.size(), lines.runs.cost(), kernel, 2 * bytes); };
  buffer entries = space.allocate(call.operation, bytes);
  with_element(x.type, [&]<class T>(T /*type*/) {
    const std::uint64_t flip = order == sort_order::descending ? ~std::uint64_t{0} : 0;
    run(sort_keys_kernel<T>{lines, flip, x.values<T>(), as<sort_entry>(entries.get())});
  });
  buffer merged = space.allocate(call.operation, bytes);
  for (index_t width = 1; width < sizes.length; width *= 2) {
    run(merge_kernel{lines, width, as<sort_entry>(entries.get()), as<sort_entry>(merged.get())});
    std::swap(entries, merged);
  }
  merged = nullptr;
  call.results[0].type = dtype::i64;
  run(sorted_indices_kernel{lines, as<sort_entry>(entries.get()), call.allocated().values<index_t>()});
}

GSHARD_DETAIL_INLINE variable sort_variable(const char* operation, const variable& x, int dim, sort_order order,
                                            bool gives_values) {
  const operation_span span(x, operation);
  const variable lines(gathered_along(operation, x, dim), x.id);
  const labels term = dim_labels(x.shape.size());
  const variable indices = run_operation(operation, {{term}, {term}, only_label(term[dim])}, lines,
                                         {[&](const kernel_call& call) { sort_indices(call, dim, order); }});
  return gives_values ? take_along_variable(operation, lines, dim, indices) : indices;
}

}  // namespace gshard::detail
