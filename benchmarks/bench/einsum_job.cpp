#include "einsum_job.hpp"

#include <algorithm>
#include <gshard/ops/impl/contraction.hpp>
#include <memory>

namespace bench {
namespace {

using namespace gs::detail;
using gs::collective;

using program = einsum_program<std::vector<labels>, std::vector<step>>;

struct planned_einsum {
  program planned;
  std::vector<layout> inputs;
  by_label<index_t> sizes;
  dtype type;

  [[nodiscard]] dims shape_of(const labels& term) const {
    dims shape;
    for (const char label : term) shape.push_back(sizes[label]);
    return shape;
  }
};

const char* explain(equation_fault fault) {
  switch (fault) {
    case equation_fault::too_many_dims:
      return "a term has more than 8 labels";
    case equation_fault::repeated_output:
      return "the output repeats a label";
    case equation_fault::unknown_output:
      return "an output label is in no operand";
    default:
      return "only letters, commas and one arrow are allowed, as in ab,bc->ac";
  }
}

const char* explain(conflict clash) {
  if (clash == conflict::splits_differ) return "the operands split one label by different axes";
  if (clash == conflict::axis_on_two_labels) return "one axis splits two different labels";
  return "an operand is partial over an axis that another is not replicated over";
}

by_label<index_t> checked_sizes(const size_table& given, const std::vector<labels>& terms) {
  by_label<index_t> sizes;
  for (const auto& [label, size] : given) {
    if (std::ranges::none_of(terms, [name = label](const labels& term) { return term.contains(name); })) {
      refuse("a size is given for '", label, "', which is not in the equation");
    }
    sizes[label] = size;
  }
  for (const labels& term : terms) {
    for (const char label : term) {
      if (!given.contains(label)) refuse("no size is given for '", label, "'");
    }
  }
  return sizes;
}

planned_einsum plan_request(const einsum_request& request, const grid& mesh) {
  const auto [terms, output] = parse_terms(request);
  planned_einsum result{{}, {}, checked_sizes(request.sizes, terms), request.type};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    result.inputs.push_back(
        parse_sharding(request.inputs.empty() ? "" : request.inputs[i], terms[i], mesh, text("operand ", i)));
  }
  std::optional<layout> wanted;
  if (request.output) wanted = parse_sharding(*request.output, output, mesh, "the result");
  result.planned = plan_einsum<std::vector<labels>, std::vector<step>>(request.equation, result.inputs, wanted);
  if (!result.planned.valid()) refuse(explain(result.planned.where.clash), "; give --out to plan the communication");
  if (request.ring && !make_ring(result.planned)) {
    refuse("--ring: the plan neither gathers an operand nor starts on the result with a reduce-scatter");
  }
  return result;
}

struct pairwise_cost {
  double flops = 0;
  std::vector<labels> intermediates;
};

/// Follows the order in which the library multiplies. Each multiplication and each addition counts one.
pairwise_cost cost_of(const planned_einsum& e) {
  pairwise_cost cost;
  const labels& output = e.planned.output;
  std::vector<factor> factors;
  for (const labels& term : e.planned.terms) {
    factor& f = factors.emplace_back();
    for (const char label : term) {
      if (!f.names.contains(label)) f.names.push_back(label);
    }
  }
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const labels kept = labels::from(surviving_labels(factors, i, i, output));
    if (kept != factors[i].names) cost.flops += elements_in(e.shape_of(factors[i].names));
    factors[i].names = kept;
  }
  for (const auto& [i, j] : order_of(factors, output, e.sizes)) {
    const labels kept = labels::from(surviving_labels(factors, i, j, output));
    labels summed;
    for (const char label : factors[i].names) {
      if (!kept.contains(label)) summed.push_back(label);
    }
    cost.flops += elements_in(e.shape_of(kept)) * (summed.empty() ? 1 : 2 * elements_in(e.shape_of(summed)));
    if (factors.size() > 2) cost.intermediates.push_back(kept);
    factors[i].names = kept;
    factors.erase(factors.begin() + static_cast<std::ptrdiff_t>(j));
  }
  return cost;
}

double bytes_per_rank(const planned_einsum& e, const grid& mesh) {
  const program& p = e.planned;
  const auto shard = [&](const labels& term, const layout& placed, dtype type) {
    return bytes_in(elements_in(mesh.box_of(0, placed, e.shape_of(term)).shape), type);
  };
  const auto product_shard = [&](const labels& term) {
    return shard(term, p.where.result(term), accumulator_of(e.type));
  };
  const step* ring = einsum_call(p).ring();
  double bytes = ring != nullptr && ring->operand == the_result ? 0 : product_shard(p.output);
  for (const labels& term : cost_of(e).intermediates) bytes += product_shard(term);
  for (std::size_t i = 0; i < e.inputs.size(); ++i) bytes += shard(p.terms[i], e.inputs[i], e.type);
  for (const step& move : p.steps) {
    const bool of_result = move.operand == the_result;
    const bool in_place = move.local || (move.is_ring() && !of_result) ||
                          (of_result && move.kind == collective::all_reduce) || mesh.size(move.axes) == 1;
    if (!in_place)
      bytes += shard(of_result ? p.output : p.terms[static_cast<std::size_t>(move.operand)], move.to, e.type);
  }
  return bytes;
}

ready_job prepare(const std::shared_ptr<const planned_einsum>& e, const context_ptr& ranks) {
  const program& p = e->planned;
  ready_job ready{{}, cost_of(*e).flops, {}, describe(p.steps, ranks->mesh().names)};
  std::vector<array> operands;
  for (std::size_t i = 0; i < e->inputs.size(); ++i) {
    const array values = uninitialized("gshard-bench", ranks, e->type, e->inputs[i].summed(), e->shape_of(p.terms[i]));
    const operation_span span(values, "random::normal");
    gs::detail::with_floating(e->type, [&]<class T>(T /*type*/) { fill_normal<T>(values, gs::random::key(i)); });
    operands.push_back(reshard("gshard-bench", values, e->inputs[i]));
    ready.shardings.push_back(describe_sharding(joined(p.terms[i], ""), operands.back()));
  }
  ready.shardings.push_back(describe_sharding("-> " + joined(p.output, ""),
                                              outline("einsum", ranks, e->type, p.result, e->shape_of(p.output))));
  ready.step = [e, operands] {
    const operation_span span(operands.front(), "einsum");
    return run_einsum(einsum_call(e->planned), operands);
  };
  return ready;
}

}  // namespace

equation_terms parse_terms(const einsum_request& request) {
  constexpr std::size_t max_operands = 64;
  if (count_operands(request.equation) > max_operands) refuse("the equation has more than ", max_operands, " operands");
  std::vector<labels> terms;
  labels output;
  if (const auto fault = parse_equation(request.equation, terms, output); fault != equation_fault::none) {
    refuse("the equation '", request.equation, "' is malformed: ", explain(fault));
  }
  if (request.equation.find('.') != std::string::npos)
    refuse("the equation '", request.equation, "' has an ellipsis, but each dimension needs a label for its size");
  if (!request.inputs.empty() && request.inputs.size() != terms.size()) {
    refuse("the equation has ", terms.size(), " operands, but there are shardings for ", request.inputs.size(),
           "; give --in once for each, with 'whole' for a replicated one, or 'any' for one that --search chooses");
  }
  return {terms, output};
}

bool has_ring_form(einsum_request request, const grid& mesh) {
  request.ring = false;
  program planned = plan_request(request, mesh).planned;
  return make_ring(planned);
}

job make_einsum_job(const einsum_request& request, const grid& mesh) {
  const auto e = std::make_shared<const planned_einsum>(plan_request(request, mesh));
  return {[e](const context_ptr& ranks) { return prepare(e, ranks); },
          [e](const grid& sized) { return bytes_per_rank(*e, sized); },
          bytes_in(elements_in(e->shape_of(e->planned.output)), e->type)};
}

}  // namespace bench
