#pragma once

// Runs a planned einsum: moves the operands, multiplies this rank's parts, and moves the result.

#include <span>
#include <utility>
#include <vector>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/contraction.hpp"
#include "gshard/ops/einsum.hpp"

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
      fail(error_kind::shape, "einsum: '", label, "' is ", sizes[label], " in operand ", sources[label] - 1, " but ",
           operands[i].shape[d], " in operand ", i);
    }
  }
  return sizes;
}

/// The part of an operand that this rank multiplies. A repeated label steps along the diagonal.
inline factor local_factor(const array& x, const labels& term, const placement& where) {
  box part;
  for (int d = 0; d < term.size(); ++d) {
    part.push_back(x.ranks->mesh().interval_of(x.ranks->rank(), where.splits[term[d]], x.shape[d]));
  }
  const view data = x.data(part);
  factor result{{}, {data.data, data.type, {}, {}}, x.storage};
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

template <class T>
array run_einsum(const einsum_call& program, std::span<const array> operands) {
  label_sizes sizes{global_sizes(program.terms, operands), {}};
  dims shape;
  for (const char label : *program.output) shape.push_back(sizes.global[label]);
  const context_ptr& ranks = operands.front().ranks;
  const bool summed_across_ranks = std::ranges::any_of(
      program.steps_of(the_result), [&](const step& move) { return move.reduces() && ranks->spans_ranks(move.axes); });
  array product = uninitialized("einsum", ranks, summed_across_ranks ? dtype_of<accumulator_t<T>> : dtype_of<T>,
                                program.where->result(*program.output), shape);

  std::vector<factor> factors;
  factors.reserve(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::span<const step> steps = program.steps_of(static_cast<int>(i));
    if (!steps.empty() && steps.back().local) steps = steps.first(steps.size() - 1);  // a view does the last slice
    const factor& f = factors.emplace_back(
        local_factor(run_steps("einsum", operands[i], steps, dtype_of<T>), program.terms[i], *program.where));
    for (int d = 0; d < f.names.size(); ++d) sizes.local[f.names[d]] = f.data.shape[d];
  }
  contraction<T>(product.space(), sizes).run(std::move(factors), {*program.output, product.data(), nullptr});
  return run_steps("einsum", std::move(product), program.steps_of(the_result), dtype_of<T>);
}
GSHARD_COMPILED_NUMBERS(run_einsum)

}  // namespace gshard::detail
