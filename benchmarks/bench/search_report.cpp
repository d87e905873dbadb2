#include "search_report.hpp"

#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace bench {
namespace {

using gs::detail::joined;
using gs::detail::text;

std::string flags_of(const einsum_request& request) {
  return text("--in ", joined(request.inputs, " --in "), " --out ", request.output.value_or(""),
              request.ring ? " --ring" : "");
}

std::string code_of(const einsum_request& request, const grid& mesh) {
  std::string code = "namespace gs = gshard;\nusing gs::axes, gs::partial, gs::spec, gs::whole;\n\n";
  std::vector<std::string> types;
  for (const std::string_view name : mesh.names) {
    types.push_back(gs::detail::is_label(name[0]) ? text(name, "_axis") : text("axis_", name));  // never a keyword
    code += text("struct ", types.back(), " : gs::axis<\"", name, "\"> {};\n");
  }
  code += text("using Mesh = gs::mesh<", joined(types), ">;  // of sizes {", joined(mesh.sizes), "}\n\n");
  const std::vector<std::string_view> names(types.begin(), types.end());
  const auto spec_text = [&](const std::string& sharding, const gs::detail::labels& term) {
    return describe(parse_sharding(sharding, term, mesh, "the winner"), names);
  };
  const equation_terms terms = parse_terms(request);
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  for (std::size_t i = 0; i < terms.inputs.size(); ++i) {
    arguments.push_back(text("operand", i));
    parameters.push_back(text("const gs::sharded_tensor<", is_narrow(request.type) ? "gs::" : "", name_of(request.type),
                              ", Mesh, ", spec_text(request.inputs[i], terms.inputs[i]), ">& ", arguments.back()));
  }
  return text(code, "inline auto multiply(", joined(parameters, ",\n                     "),
              ") {\n  return gs::", request.ring ? "ring_" : "", "einsum<\"", request.equation, "\", ",
              spec_text(request.output.value_or(""), terms.output), ">(", joined(arguments), ");\n}\n");
}

nlohmann::ordered_json record_of(const candidate& c) {
  nlohmann::ordered_json record{{"in", c.request.inputs},
                                {"out", c.request.output.value_or("")},
                                {"ring", c.request.ring},
                                {"predicted_time_ms", 1e3 * c.predicted_seconds},
                                {"peak_bytes_per_rank", c.peak_bytes},
                                {"time_ms", nullptr},
                                {"check_error", nullptr}};
  if (c.check_error) record["check_error"] = *c.check_error;
  if (c.measured_seconds) record["time_ms"] = 1e3 * *c.measured_seconds;
  return record;
}

void write_ranking(std::ostream& out, const search_result& result, const grid& mesh, const gs::topology& machine) {
  out << result.ranking.size() << " of " << result.tried << " shardings fit, on " << describe(mesh) << " modelled as "
      << machine.name << "\n\n  predicted, ms   measured, ms    peak, MB\n"
      << std::setprecision(4);
  constexpr std::size_t shown = 10;
  for (std::size_t i = 0; i < result.ranking.size() && (i < shown || result.ranking[i].measured_seconds); ++i) {
    const candidate& c = result.ranking[i];
    out << (&c == &result.winner() ? '*' : ' ') << std::setw(14) << 1e3 * c.predicted_seconds << std::setw(15)
        << (c.measured_seconds ? text(std::setprecision(4), 1e3 * *c.measured_seconds) : "") << std::setw(12)
        << static_cast<double>(c.peak_bytes) / 1e6 << "   " << flags_of(c.request) << '\n';
  }
  if (result.ranking.size() > shown) out << "--csv lists them all.\n";
  if (!result.winner().measured_seconds) out << "None was timed.\n";
  if (result.winner().check_error) out << "Each that was timed gave one rank's result.\n";
  out << "\n// The winner, as C++\n" << code_of(result.winner().request, mesh);
}

}  // namespace

void write_search(std::ostream& out, report_format format, const search_result& result, const grid& mesh,
                  const gs::topology& machine) {
  if (format == report_format::text) return write_ranking(out, result, mesh, machine);
  nlohmann::ordered_json ranking = nlohmann::ordered_json::array();
  for (const candidate& c : result.ranking) ranking.push_back(record_of(c));
  write_records(out, format,
                format == report_format::csv
                    ? ranking
                    : nlohmann::ordered_json{{"mesh", describe(mesh)},
                                             {"topology", machine.name},
                                             {"tried", result.tried},
                                             {"ranking", ranking},
                                             {"winner", record_of(result.winner())},
                                             {"code", code_of(result.winner().request, mesh)}});
}

}  // namespace bench
