#include "workload_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "einsum_job.hpp"
#include "moe_job.hpp"

namespace bench {
namespace {

using gs::detail::joined;
using gs::detail::text;
using json = nlohmann::ordered_json;
using names = std::initializer_list<std::string_view>;

bool is_among(std::string_view name, names known) { return std::ranges::find(known, name) != known.end(); }

json parse_file(const std::string& path) {
  constexpr std::size_t max_bytes = std::size_t{1} << 18U;
  constexpr int max_depth = 8;
  std::ifstream file(path, std::ios::binary);
  std::string source(max_bytes + 1, '\0');
  file.read(source.data(), std::ssize(source));
  if (!file.is_open() || file.bad()) refuse("cannot be read: ", std::generic_category().message(errno));
  source.resize(static_cast<std::size_t>(file.gcount()));
  if (source.size() > max_bytes) refuse("is larger than the limit of 256 KiB");

  std::vector<std::set<std::string>> keys;  // the parser would keep only the last of two with one name
  const auto watch = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth > max_depth) refuse("is nested deeper than the limit of ", max_depth);
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second) {
      refuse(parsed, " is given twice");
    }
    return true;
  };
  try {
    return json::parse(source, watch, true, true);
  } catch (const json::exception& fault) {
    refuse("is not JSON in UTF-8: ", fault.what());
  }
}

void check_object(const json& value, std::string_view what) {
  if (!value.is_object()) refuse(what, " must be an object, not ", value.type_name());
}

void check_known(const json& object, names known) {
  for (const auto& field : object.items()) {
    if (!is_among(field.key(), known)) refuse("'", field.key(), "' is not one of ", joined(known));
  }
}

void check_fields(const json& entry, names fields) {
  check_object(entry, "the case");
  check_known(entry, fields);
  for (const std::string_view field : fields) {
    if (!entry.contains(field)) refuse("'", field, "' is missing");
  }
}

std::int64_t as_count(const json& value, std::string_view what) {
  constexpr double largest_exact = 9e15;
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > largest_exact || number != std::floor(number)) {
    refuse("'", what, "' is ", value, ", but must be a whole number from 0 to ", largest_exact);
  }
  return static_cast<std::int64_t>(number);
}

std::string as_text(const json& value, std::string_view what) {
  if (!value.is_string()) refuse("'", what, "' has ", value, " where a string belongs");
  return value.get<std::string>();
}

void read_einsum(const std::string& name, const json& entry, workload_file& file) {
  check_fields(entry, {"equation", "sizes", "split"});
  einsum_request request;
  request.equation = as_text(entry["equation"], "equation");
  check_object(entry["sizes"], "'sizes'");
  for (const auto& size : entry["sizes"].items()) {
    if (size.key().size() != 1) refuse("the label '", size.key(), "' in 'sizes' is not one letter");
    request.sizes[size.key()[0]] = as_count(size.value(), size.key());
  }
  const std::size_t tensors = gs::detail::count_operands(request.equation) + 1;
  if (!entry["split"].is_array() || entry["split"].size() != tensors) {
    refuse("'split' must list ", tensors, " labels: one for each operand, and one for the result");
  }
  for (const json& split : entry["split"]) {
    const std::string label = as_text(split, "split");
    request.inputs.push_back(label.empty() ? "" : label + ":x");
  }
  request.output = request.inputs.back();
  request.inputs.pop_back();
  file.cases.push_back({name, make_einsum_job(request, workload_mesh())});
}

void read_moe(const std::string& name, const json& entry, workload_file& file) {
  check_fields(entry, {"router", "expert", "tokens", "groups", "model", "hidden", "experts", "k", "capacity"});
  const auto choice = [&](const char* field, names known) {
    std::string value = as_text(entry[field], field);
    if (!is_among(value, known)) refuse("the ", field, " '", value, "' is not one of ", joined(known));
    return value;
  };
  const std::string router = choice("router", {"top2", "top1", "top_k", "expert_choice", "grouped_sigmoid"});
  const std::string expert = choice("expert", {"relu", "gelu", "swiglu"});
  const auto count = [&](const char* field) { return as_count(entry[field], field); };
  moe_request request{count("tokens"), count("groups"), count("model"), count("hidden"), count("experts"), {}};
  const std::int64_t k = count("k");
  if (entry["capacity"].is_null()) {
    request.capacity_factor = static_cast<double>(request.experts);  // room for every token
  } else {
    request.capacity = count("capacity");
  }
  if (router != "top2" || expert != "relu") {
    file.skipped.push_back(text(name, ": only top2 with relu experts is available, not ", router, " with ", expert));
    return;
  }
  if (k != 2) refuse("'k' is ", k, ", but top2 makes 2 choices");
  file.cases.push_back({name + "/forward", make_moe_job(request)});
  request.train = true;
  file.cases.push_back({name + "/train", make_moe_job(request)});
}

}  // namespace

grid workload_mesh() { return moe_mesh({{2}, {"x"}}); }

workload_file read_workloads(const std::string& path) {
  workload_file file;
  std::string name;
  try {
    const json root = parse_file(path);
    check_object(root, "the top level");
    check_known(root, {"moe", "einsum"});
    for (const auto& kind : root.items()) {
      name.clear();
      check_object(kind.value(), kind.key());
      for (const auto& entry : kind.value().items()) {
        name = kind.key() + '/' + entry.key();
        (kind.key() == "moe" ? read_moe : read_einsum)(name, entry.value(), file);
      }
    }
    if (name.empty() && file.cases.empty() && file.skipped.empty()) refuse("has no cases");
  } catch (const gs::error& fault) {
    refuse(path, ": ", name.empty() ? "" : name + ": ", fault.what());
  }
  return file;
}

}  // namespace bench
