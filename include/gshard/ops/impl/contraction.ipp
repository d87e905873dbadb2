#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "gshard/backend/fold.hpp"
#include "gshard/ops/impl/contraction.hpp"
#include "gshard/ops/impl/gemm_lowering.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE view arranged(const factor& f, const labels& order, const by_label<index_t>& sizes) {
  view result{f.data.data, f.data.type, {}, {}};
  for (const char label : order) {
    result.shape.push_back(sizes[label]);
    result.strides.push_back(f.stride_of(label));
  }
  return result;
}

/// Whether the output has the label, or a factor other than these two.
inline bool is_needed_elsewhere(char label, const std::vector<factor>& factors, std::size_t first, std::size_t second,
                                const labels& output) {
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (i != first && i != second && factors[i].names.contains(label)) return true;
  }
  return output.contains(label);
}

GSHARD_DETAIL_INLINE fixed_vector<char, 2 * max_dims> surviving_labels(const std::vector<factor>& factors,
                                                                       std::size_t first, std::size_t second,
                                                                       const labels& output) {
  fixed_vector<char, 2 * max_dims> kept;
  const auto keep_if_needed = [&](char label) {
    if (!kept.contains(label) && is_needed_elsewhere(label, factors, first, second, output)) kept.push_back(label);
  };
  for (const char label : factors[first].names) {
    if (factors[second].names.contains(label)) keep_if_needed(label);
  }
  for (const char label : factors[first].names) keep_if_needed(label);
  for (const char label : factors[second].names) keep_if_needed(label);
  return kept;
}

GSHARD_DETAIL_INLINE pair_order order_of(const std::vector<factor>& factors, const labels& output,
                                         const by_label<index_t>& sizes) {
  std::vector<labels> terms(factors.size());
  std::ranges::transform(factors, terms.begin(), &factor::names);
  return best_order(terms, output, sizes);
}

class contraction {
 public:
  contraction(executor& space, const label_sizes& sizes, dtype type) : space_(&space), sizes_(&sizes), type_(type) {}

  void run(std::vector<factor> factors, const factor& result) const {
    for (const factor& f : factors) {
      if (f.data.size() == 0) return clear(*space_, result.data);
    }
    if (factors.size() == 1) return copy_into(result, summed_to(factors[0], result.names));
    for (std::size_t i = 0; i < factors.size(); ++i) {
      factor& f = factors[i];
      const auto is_needed = [&](char label) { return is_needed_elsewhere(label, factors, i, i, result.names); };
      if (!std::ranges::all_of(f.names, is_needed))
        f = summed_to(f, labels::from(surviving_labels(factors, i, i, result.names)));
      if (f.data.type != type_ && !is_narrow(f.data.type) && !f.packed) f = dense_copy(f, type_);
    }
    for (const auto& [i, j] : factors.size() > 2 ? order_of(factors, result.names, sizes_->global) : pair_order{}) {
      if (factors.size() == 2) break;
      const factor both = temporary(labels::from(surviving_labels(factors, i, j, result.names)), type_);
      multiply({factors[i], factors[j], both});
      factors[i] = both;
      factors.erase(factors.begin() + static_cast<std::ptrdiff_t>(j));
    }
    multiply({factors[factors[0].packed ? 1 : 0], factors[factors[0].packed ? 0 : 1], result});
  }

  void add(std::vector<factor> factors, const factor& result) const {
    if (std::ranges::any_of(factors, [](const factor& f) { return f.data.size() == 0; })) return;
    if (factors.size() == 2) {
      const gemm_factors f{factors[0], factors[1], result};
      if (const gemm_lowering direct(f, sizes_->local, space_->tiles_for_cache()); is_gemm(f) && direct.efficient())
        return direct.run(*space_, f, type_, true);
    }
    const factor addend = temporary(result.names, accumulator_of(type_));
    run(std::move(factors), addend);
    add_views(*space_, result.data, result.data, addend.data);
  }

 private:
  /// No label is in one operand alone, and it is neither an outer product nor a dot product.
  static bool is_gemm(const gemm_factors& f) {
    const auto count = [&](role part) { return labels_in_role(f, part).size(); };
    const int depth = count(role::depth);
    const int rows = count(role::rows);
    const int columns = count(role::columns);
    const int shared = count(role::batch) + depth;
    return depth > 0 && rows + columns > 0 && shared + rows == f[0].names.size() &&
           shared + columns == f[1].names.size();
  }

  [[nodiscard]] factor temporary(const labels& names, dtype type) const {
    dims shape;
    for (const char label : names) shape.push_back(sizes_->local[label]);
    check_shape("einsum", shape);
    const scratch memory(*space_, "einsum", type, shape);
    return {names, memory.data, memory.owner};
  }

  void copy_into(const factor& to, const factor& from) const {
    copy_converting(*space_, to.data, arranged(from, to.names, sizes_->local));
  }

  [[nodiscard]] factor dense_copy(const factor& f, dtype type) const {
    factor result = temporary(f.names, type);
    copy_into(result, f);
    return result;
  }

  [[nodiscard]] factor summed_to(const factor& f, const labels& needed) const {
    labels kept;
    std::uint32_t summed = 0;
    for (int d = 0; d < f.names.size(); ++d) {
      if (needed.contains(f.names[d])) {
        kept.push_back(f.names[d]);
      } else {
        summed |= 1U << d;
      }
    }
    if (summed == 0) return f;
    const factor dense = f.data.is_dense() ? f : dense_copy(f, f.data.type);
    const scratch totals = fold_dims<add_op>(*space_, "einsum", dense.data, summed);
    return {kept, totals.data, totals.owner};
  }

  // Outer products and dot products would be GEMMs of one row or column, which element-wise kernels do better.
  void multiply(const gemm_factors& f) const {
    const auto multiply_elements = [&](const factor& to) {
      const view a = arranged(f[0], to.names, sizes_->local);
      const view b = arranged(f[1], to.names, sizes_->local);
      with_accumulator(type_, [&]<class A>(A /*type*/) { map<A, A, A>(*space_, multiply_op{}, to.data, a, b); });
    };
    if (is_gemm(f)) return multiply_by_gemm(*space_, f, sizes_->local, type_);
    if (labels_in_role(f, role::depth).empty()) return multiply_elements(f[2]);
    const factor products = temporary(f[0].names, accumulator_of(type_));
    multiply_elements(products);
    copy_into(f[2], summed_to(products, f[2].names));
  }

  executor* space_;
  const label_sizes* sizes_;
  dtype type_;
};

GSHARD_DETAIL_INLINE void contract(executor& space, const label_sizes& sizes, dtype type, std::vector<factor> factors,
                                   const factor& result, bool accumulate) {
  const contraction work(space, sizes, type);
  accumulate ? work.add(std::move(factors), result) : work.run(std::move(factors), result);
}

}  // namespace gshard::detail
