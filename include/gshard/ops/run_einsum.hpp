#pragma once

// Runs a planned einsum: moves the operands, multiplies this rank's parts, and moves the result. Its
// gradients are einsums too, whose work is divided in the same way.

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

/// An operand after its collectives. A view does the last slice.
inline array moved_operand(const einsum_call& program, std::size_t position, const array& x) {
  std::span<const step> steps = program.steps_of(static_cast<int>(position));
  if (!steps.empty() && steps.back().local) steps = steps.first(steps.size() - 1);
  return run_steps("einsum", x, steps, x.type);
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
    const factor& f =
        factors.emplace_back(local_factor(moved_operand(program, i, operands[i]), program.terms[i], *program.where));
    for (int d = 0; d < f.names.size(); ++d) sizes.local[f.names[d]] = f.data.shape[d];
  }
  contraction<T>(product.space(), sizes).run(std::move(factors), {*program.output, product.data(), nullptr});
  return run_steps("einsum", std::move(product), program.steps_of(the_result), dtype_of<T>);
}
GSHARD_COMPILED_NUMBERS(run_einsum)

/// Repeats a product along the labels that only this operand had, and puts it on the diagonal of those it repeats.
inline array spread_to_term(const array& product, const labels& names, const labels& term, const array& operand,
                            const placement& where) {
  array result = zero_filled("einsum", product.ranks, product.type,
                             operand_target(term, operand.placed, where, product.placed.partial), operand.shape);
  const factor to = local_factor(result, term, where);
  by_label<index_t> sizes;
  for (int d = 0; d < to.names.size(); ++d) sizes[to.names[d]] = to.data.shape[d];
  copy(result.space(), to.data, arranged({names, product.data(), nullptr}, to.names, sizes));
  return result;
}

/// The gradient of one operand. The others move again, so a weight that was gathered is not kept whole.
template <class T>
array einsum_gradient(const einsum_call& program, std::span<const array> operands, std::size_t wanted,
                      const array& dy) {
  std::vector<labels> terms{*program.output};
  std::vector<array> factors{dy};
  placement where;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i == wanted) continue;
    terms.push_back(program.terms[i]);
    where.partial |= factors.emplace_back(moved_operand(program, i, operands[i])).placed.partial;
  }
  const labels& term = program.terms[wanted];
  labels shared;
  for (const labels& other : terms) {
    for (const char label : other) where.splits[label] = program.where->splits[label];
  }
  for (const char label : term) {
    const bool elsewhere = std::ranges::any_of(terms, [&](const labels& other) { return other.contains(label); });
    if (elsewhere && !shared.contains(label)) shared.push_back(label);
  }
  const array product = run_einsum<T>({terms, shared, where}, factors);
  return shared == term ? product : spread_to_term(product, shared, term, operands[wanted], *program.where);
}

template <class T>
variable record_einsum(array result, const einsum_call& program, std::span<const array> operands,
                       std::span<const value_id> sources) {
  std::vector<array> kept;
  kept.reserve(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool is_read = any_traced(sources.first(i)) || any_traced(sources.subspan(i + 1));
    kept.push_back(is_read ? operands[i] : form_of(operands[i]));
  }
  // The gradient is asked for as the product lay, before the result's collectives.
  const array product =
      outline("einsum", result.ranks, result.type, program.where->result(*program.output), result.shape);
  const variable entry = recorded(product, sources, [program, kept = std::move(kept)](pullback& back) {
    const array dy = back.take();
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (back.wants(i)) back.give(i, einsum_gradient<T>(program, kept, i, dy));
    }
  });
  return {std::move(result), entry.id};
}
GSHARD_COMPILED_FLOATS(record_einsum)

}  // namespace gshard::detail
