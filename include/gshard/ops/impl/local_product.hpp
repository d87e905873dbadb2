#pragma once

// What one rank multiplies in an einsum: all of its share, or the part of it that a block of one tensor covers.

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/ops/einsum.hpp"
#include "gshard/ops/impl/contraction.hpp"

namespace gshard::detail {

inline by_label<index_t> global_sizes(std::span<const labels> terms, std::span<const array> operands) {
  by_label<index_t> sizes;
  by_label<std::size_t> sources;  // 1 + the first operand with the label
  for (std::size_t i = 0; i < terms.size(); ++i) {
    check_same_mesh("einsum", operands.front(), operands[i]);
    for (int d = 0; d < terms[i].size(); ++d) {
      const char label = terms[i][d];
      if (sources[label] == 0) {
        sources[label] = i + 1;
        sizes[label] = operands[i].shape[d];
      }
      if (sizes[label] == operands[i].shape[d]) continue;
      fail(error_kind::shape, "einsum: ", quoted_label(label), " is ", sizes[label], " in operand ", sources[label] - 1,
           " but ", operands[i].shape[d], " in operand ", i,
           sizes[label] == 1 || operands[i].shape[d] == 1
               ? "; a size of 1 stretches only if it is whole, and the label's only size in its operand"
               : "");
    }
  }
  return sizes;
}

/// A box of a tensor with these labels.
struct labelled_box {
  labels names;
  box part;
};

/// The part of an array that this rank multiplies, within `limit`. A repeated label steps along the diagonal.
inline factor local_factor(const array& x, const labels& term, const placement& where,
                           const labelled_box* limit = nullptr) {
  box part;
  for (int d = 0; d < term.size(); ++d) {
    interval range = x.ranks->mesh().interval_of(x.ranks->rank(), where.splits[term[d]], x.shape[d]);
    for (int at = 0; limit != nullptr && at < limit->names.size(); ++at) {
      if (limit->names[at] == term[d]) range = overlap(range, limit->part[at]);
    }
    part.push_back(range);
  }
  const view data = x.data(part);
  factor result{{}, {data.data, data.type, {}, {}}, x.storage, x.packed};
  for (int d = 0; d < term.size(); ++d) {
    if (!result.names.contains(term[d])) {
      result.names.push_back(term[d]);
      result.data.shape.push_back(data.shape[d]);
      result.data.strides.push_back(0);
    }
    result.data.strides[result.names.find(term[d])] += data.strides[d];
  }
  return result;
}

/// It has the first operand's type. The others may have a narrow type whose accumulator that is.
class local_product {
 public:
  local_product(const einsum_call& program, std::span<const array> given)
      : program_(&program),
        sizes_(global_sizes(program.terms, given)),
        ranks_(given.front().ranks),
        type_(given.front().type) {}

  [[nodiscard]] const einsum_call& program() const { return *program_; }
  [[nodiscard]] dtype type() const { return type_; }

  /// The result, with no storage.
  [[nodiscard]] array form(const layout& placed, dtype type) const {
    dims shape;
    for (const char label : *program_->output) shape.push_back(sizes_[label]);
    return outline("einsum", ranks_, type, placed, shape);
  }

  /// Writes the part of `result` within `limit`, or adds to it.
  void multiply(std::span<const array> operands, const array& result, const labelled_box* limit = nullptr,
                bool accumulate = false) const {
    label_sizes sizes{sizes_, {}};
    std::vector<factor> factors;
    factors.reserve(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const factor& f = factors.emplace_back(local_factor(operands[i], program_->terms[i], *program_->where, limit));
      for (int d = 0; d < f.names.size(); ++d) sizes.local[f.names[d]] = f.data.shape[d];
    }
    const factor out = limit == nullptr ? factor{*program_->output, result.data(), nullptr}
                                        : local_factor(result, *program_->output, *program_->where, limit);
    contract(result.space(), sizes, type_, std::move(factors), out, accumulate);
  }

 private:
  const einsum_call* program_;
  by_label<index_t> sizes_;
  context_ptr ranks_;
  dtype type_;
};

}  // namespace gshard::detail
