#pragma once

#include <memory>
#include <vector>

#include "gshard/backend/gemm.hpp"
#include "gshard/moe/itinerary.hpp"

namespace gshard::detail {

/// Each expert's matrices in y = x·w, or in that product's gradients. An array of rows need only hold those of the
/// experts that are asked for. Weights of another type are converted for each product, but only for the experts that
/// have rows.
template <class T>
class expert_products {
 public:
  /// This rank multiplies the part of K that `depth_split` gives it, for all its experts.
  expert_products(const char* operation, const array& rows, index_t depth, axis_list depth_split)
      : operation_(operation),
        trip_(std::static_pointer_cast<const itinerary>(rows.origin)),
        experts_{0, trip_->experts.size},
        depth_split_(depth_split),
        depth_(rows.ranks->mesh().interval_of(rows.ranks->rank(), depth_split, depth)) {}

  /// The same for some of this rank's experts, counted from its first.
  [[nodiscard]] expert_products only(interval experts) const {
    expert_products some = *this;
    some.experts_ = experts;
    return some;
  }

  /// Room for these experts' rows.
  [[nodiscard]] array new_rows(const layout& placed, index_t features) const {
    array result =
        outline(operation_, trip_->table->slots.ranks, dtype_of<T>, placed, {trip_->offsets.back(), features});
    result.local.set(0, trip_->rows_of(experts_));
    result.origin = trip_;
    allocate(operation_, result);
    return result;
  }

  /// Room for the gradient of w. Ranks that have the same experts and other groups hold addends.
  [[nodiscard]] array new_weights(const array& w, axis_list output_split, axis_set partial) const {
    const layout placed{{trip_->expert_split, depth_split_, output_split},
                        (trip_->axes & ~trip_->expert_split.set()) | partial};
    return uninitialized(operation_, w.ranks, dtype_of<T>, placed, w.shape);
  }

  void multiply(const array& x, const array& w, const array& y) const {
    grouped_gemm<T>(y.space(), forward_tasks(x, in_use(w), y), false);
  }

  /// y = relu(x·w), if the GEMM library does that in one call.
  [[nodiscard]] bool multiply_with_relu(const array& x, const array& w, const array& y) const {
    return on_gpu && w.type == dtype_of<T> && grouped_gemm_with_relu<T>(y.space(), forward_tasks(x, in_use(w), y));
  }

  void input_gradient(const array& dy, const array& w, const array& dx, bool accumulate = false) const {
    const matrix_list used = in_use(w);
    const auto of = [&](index_t e) { return task(outputs(dy, e), used.of(e).transposed(), inputs(dx, e)); };
    grouped_gemm<T>(dx.space(), tasks(dx, of, accumulate), accumulate);
  }

  void weight_gradient(const array& x, const array& dy, const array& dw) const {
    const auto of = [&](index_t e) {
      return task(inputs(x, e).transposed(), outputs(dy, e), first_matrix(weights(dw, {e, 1})));
    };
    grouped_gemm<T>(dw.space(), tasks(dw, of, false), false);
  }

 private:
  using task_list = std::vector<gemm_task<T, T>>;

  static gemm_task<T, T> task(const matrix<T>& a, const matrix<T>& b, const matrix<T>& c) {
    return {a.read_only(), b.read_only(), c};
  }

  [[nodiscard]] matrix<T> rows_of(const array& rows, index_t expert, interval columns) const {
    const interval mine = trip_->rows_of({expert, 1});
    const view part = rows.data({{mine.offset, columns.offset}, {mine.size, columns.size}});
    return {as<T>(part.data), mine.size, columns.size, part.strides[0], 1};
  }
  [[nodiscard]] matrix<T> inputs(const array& x, index_t expert) const { return rows_of(x, expert, depth_); }
  [[nodiscard]] matrix<T> outputs(const array& y, index_t expert) const {
    return rows_of(y, expert, {y.local.offset[1], y.local.shape[1]});
  }
  [[nodiscard]] view weights(const array& w, interval experts) const {
    return w.data({{trip_->experts.offset + experts.offset, depth_.offset, w.local.offset[2]},
                   {experts.size, depth_.size, w.local.shape[2]}});
  }

  static matrix<T> first_matrix(const view& part) {
    return {as<T>(part.data), part.shape[1], part.shape[2], part.strides[1], 1};
  }

  struct matrix_list {
    index_t first;
    std::vector<matrix<T>> matrices;
    scratch copies;

    [[nodiscard]] const matrix<T>& of(index_t expert) const {
      return matrices[static_cast<std::size_t>(expert - first)];
    }
  };

  [[nodiscard]] matrix_list in_use(const array& w) const {
    const view all = weights(w, experts_);
    matrix_list found{experts_.offset, {}, {}};
    std::vector<index_t> to_convert;
    for (index_t i = 0; i < experts_.size; ++i) {
      found.matrices.push_back(first_matrix(all.slice(0, i, 1)));  // only its sizes are read if the expert is idle
      if (w.type != dtype_of<T> && trip_->rows_of({experts_.offset + i, 1}).size > 0) to_convert.push_back(i);
    }
    if (to_convert.empty()) return found;
    found.copies = scratch(w.space(), operation_, dtype_of<T>, with_size(all.shape, 0, std::ssize(to_convert)));
    for (index_t place = 0; const index_t i : to_convert) {
      const view copy = found.copies.data.slice(0, place++, 1);
      copy_converting(w.space(), copy, all.slice(0, i, 1));
      found.matrices[static_cast<std::size_t>(i)] = first_matrix(copy);
    }
    return found;
  }

  [[nodiscard]] task_list forward_tasks(const array& x, const matrix_list& w, const array& y) const {
    return tasks(y, [&](index_t e) { return task(inputs(x, e), w.of(e), outputs(y, e)); }, false);
  }

  // A product with nothing to sum, such as an idle expert's gradient, is zero.
  [[nodiscard]] task_list tasks(const array& result, function_ref<gemm_task<T, T>(index_t)> task_of,
                                bool accumulate) const {
    task_list found;
    for (index_t expert = experts_.offset; expert < experts_.offset + experts_.size; ++expert) {
      const gemm_task<T, T> next = task_of(expert);
      if (next.c.rows == 0 || next.c.columns == 0) continue;
      if (next.a.columns > 0) {
        found.push_back(next);
      } else if (!accumulate) {
        const dims shape{next.c.rows, next.c.columns};
        clear(result.space(), view::dense(reinterpret_cast<std::byte*>(next.c.data), result.type, shape));
      }
    }
    return found;
  }

  const char* operation_;
  std::shared_ptr<const itinerary> trip_;
  interval experts_;
  axis_list depth_split_;
  interval depth_;
};

}  // namespace gshard::detail
