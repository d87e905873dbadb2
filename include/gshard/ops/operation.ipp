#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "gshard/core/reshard.hpp"
#include "gshard/ops/operation.hpp"
#include "gshard/ops/squeeze.hpp"

namespace gshard::detail {

inline bool stretches(const operation_plan& plan, int input, const array& x, int dim) {
  return has(plan.signature.stretching, input) && x.shape[dim] == 1 && x.placed[dim].empty();
}

/// The global size of each of the inputs' labels.
inline by_label<index_t> matched_sizes(const char* operation, const operation_plan& plan,
                                       std::span<const variable> operands) {
  by_label<index_t> sizes;
  by_label<int> sources;  // 1 + the first operand that gave the size
  for (int i = 0; const array& x : operands) {
    check_same_mesh(operation, operands.front(), x);
    for (int d = 0; d < x.shape.size(); ++d) {
      const char label = plan.signature.inputs[i][d];
      if (sources[label] == 0) sizes[label] = x.shape[d];
      if (stretches(plan, i, x, d)) continue;
      if (sources[label] == 0) sources[label] = i + 1;
      if (sizes[label] == x.shape[d]) continue;
      fail(error_kind::shape, operation, ": dimension ", d, " of operand ", i, ", which is ", x.shape, ", must be ",
           sizes[label], " to match operand ", sources[label] - 1, ", which is ",
           operands[static_cast<std::size_t>(sources[label] - 1)].shape);
    }
    ++i;
  }
  return sizes;
}

inline std::vector<array> sliced_inputs(const char* operation, const operation_plan& plan,
                                        std::span<const variable> operands, const by_label<index_t>& sizes) {
  std::vector<array> inputs;
  inputs.reserve(operands.size());
  for (int i = 0; const array& x : operands) {
    layout placed = x.placed;
    for (int d = 0; const char label : plan.signature.inputs[i++]) {
      if (x.shape[d] == sizes[label]) placed[d] = plan.where.splits[label];
      ++d;
    }
    inputs.push_back(reshard(operation, x, placed));
  }
  return inputs;
}

struct operation_pullback {
  const char* operation;
  operation_plan plan;
  std::function<void(const kernel_call&)> gradient;
  std::vector<array> inputs;

  /// Ranks that share a shard of an input, and did different parts of the work, hold addends of its gradient.
  void operator()(pullback& back) const {
    const axis_set divided = plan.where.split_axes() | plan.where.partial | back.incoming.front().ragged.axes;
    std::vector<array> results;
    results.reserve(inputs.size());
    for (const array& x : inputs) {
      array& form = results.emplace_back(form_of(x));
      form.adopted = false;
      form.placed.partial = divided & ~x.placed.used_axes() & ~x.ragged.axes;
    }
    gradient({operation, &plan, results, inputs, back.incoming});
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].storage) back.give(i, std::move(results[i]));
    }
  }
};

GSHARD_DETAIL_INLINE gradient_rule missing_gradient(const char* operation, const char* remedy) {
  return [=](pullback& /*back*/) {
    fail(error_kind::invalid_argument, operation, ": it has no gradient; ", remedy,
         ", or pass its inputs through stop_gradient");
  };
}

GSHARD_DETAIL_INLINE void drop_single_features(const char* operation, std::span<variable> operands, input_set narrow) {
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!has(narrow, static_cast<int>(i))) continue;
    const operation_span span(operands[i], operation);
    if (operands[i].shape[1] != 1) {
      fail(error_kind::shape, operation, ": operand ", i, " must have one value for each row, but has ",
           operands[i].shape[1], " features");
    }
    operands[i] = squeeze_variable(operands[i], 1);
  }
}

inline std::vector<array> output_forms(const char* operation, const operation_plan& plan, const array& first,
                                       ragged_rows rows, const by_label<index_t>& sizes,
                                       const operation_kernels& kernels) {
  by_label<index_t> global = sizes;
  if (rows) global[plan.signature.outputs[0][0]] = -1;
  std::vector<array> forms;
  for (const labels& term : plan.signature.outputs) {
    dims shape;
    for (const char label : term) {
      const bool is_new = !plan.signature.is_input_label(label);
      shape.push_back(!is_new ? sizes[label] : kernels.size_of ? kernels.size_of(label, plan, global) : 1);
    }
    forms.push_back(outline(operation, first.ranks, first.type, plan.where.result(term), shape));
    forms.back().ragged = rows;
  }
  return forms;
}

GSHARD_DETAIL_INLINE std::vector<variable> run_operation(const char* operation, const operation_signature& signature,
                                                         std::span<const variable> operands,
                                                         const operation_kernels& kernels) {
  const operation_span span(operands.front(), operation);
  fixed_vector<layout, most_operands> layouts;
  fixed_vector<value_id, most_operands> sources;
  ragged_rows rows;
  for (const variable& x : operands) {
    layouts.push_back(x.placed);
    sources.push_back(source_of(x));
    match_rows(operation, rows, x);
  }
  const operation_plan plan = plan_operation(signature, layouts);
  const by_label<index_t> sizes = matched_sizes(operation, plan, operands);
  std::vector<array> inputs = sliced_inputs(operation, plan, operands, sizes);
  std::vector<array> results = output_forms(operation, plan, operands.front(), rows, sizes, kernels);
  kernels.forward({operation, &plan, results, inputs, {}});

  std::vector<variable> outputs(results.begin(), results.end());
  const auto has_gradient = [](const array& x) { return is_floating(x.type); };
  if (!any_traced(sources) || std::ranges::none_of(outputs, has_gradient)) return outputs;
  for (int i = 0; array & x : inputs) {
    if (!has(kernels.reads, i++)) x.storage = nullptr;
  }
  fixed_vector<variable*, most_operands> addresses;
  for (variable& output : outputs) addresses.push_back(&output);  // NOLINT(misc-const-correctness): it is written
  record_step(addresses, sources,
              kernels.gradient ? operation_pullback{operation, plan, kernels.gradient, std::move(inputs)}
                               : missing_gradient(operation, "give it a member `gradient`"));
  for (variable& output : outputs) {
    if (!has_gradient(output)) output.id = {};
  }
  return outputs;
}

GSHARD_DETAIL_INLINE variable run_operation(const char* operation, const operation_signature& signature,
                                            const variable& x, const operation_kernels& kernels) {
  return std::move(run_operation(operation, signature, std::span(&x, 1), kernels).front());
}

}  // namespace gshard::detail
