#include "workload_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

#include "convolution_job.hpp"
#include "einsum_job.hpp"
#include "moe_job.hpp"

namespace bench {
namespace {

using gs::detail::joined;
using json = nlohmann::ordered_json;
using names = std::vector<std::string>;

bool is_among(std::string_view name, const names& known) { return std::ranges::find(known, name) != known.end(); }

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

void check_known(const json& object, const names& known) {
  for (const auto& field : object.items()) {
    if (!is_among(field.key(), known)) refuse("'", field.key(), "' is not one of ", joined(known));
  }
}

void check_fields(const json& entry, const names& required, names optional) {
  check_object(entry, "the case");
  optional.insert(optional.begin(), required.begin(), required.end());
  check_known(entry, optional);
  for (const std::string& field : required) {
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

std::string one_of(const json& entry, const char* field, const names& known) {
  std::string value = as_text(entry[field], field);
  if (!is_among(value, known)) refuse("the ", field, " '", value, "' is not one of ", joined(known));
  return value;
}

dtype dtype_in(const json& entry) {
  return entry.contains("dtype") ? dtype_named(one_of(entry, "dtype", dtype_names)) : dtype::f32;
}

void read_einsum(const std::string& name, const json& entry, workload_file& file) {
  check_fields(entry, {"equation", "sizes", "split"}, {"dtype"});
  einsum_request request;
  request.type = dtype_in(entry);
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
  file.cases.push_back({name, make_einsum_job(request, file.mesh)});
}

template <class Request>
void add_forward_and_train(const std::string& name, const json& entry, Request request, job (*make)(const Request&),
                           workload_file& file) {
  const json train = entry.value("train", json(true));
  if (!train.is_boolean()) refuse("'train' is ", train, ", but must be true or false");
  file.cases.push_back({name + "/forward", make(request)});
  request.train = true;
  if (train.get<bool>()) file.cases.push_back({name + "/train", make(request)});
}

void read_moe(const std::string& name, const json& entry, workload_file& file) {
  check_fields(entry, {"router", "expert", "tokens", "groups", "model", "hidden", "experts", "k", "capacity"},
               {"dtype", "train"});
  const auto count = [&](const char* field) { return as_count(entry[field], field); };
  moe_request request{count("tokens"), count("groups"), count("model"), count("hidden"), count("experts"), {}};
  request.k = count("k");
  request.router = one_of(entry, "router", router_names);
  request.expert = one_of(entry, "expert", expert_names);
  request.type = dtype_in(entry);
  if (!entry["capacity"].is_null()) {
    request.capacity = count("capacity");
  } else if (request.router != "expert_choice") {
    request.capacity_factor = gs::moe::dropless;
  }
  add_forward_and_train(name, entry, request, make_moe_job, file);
}

void read_convolution(const std::string& name, const json& entry, workload_file& file) {
  check_fields(entry, {"images", "height", "width", "inputs", "outputs", "kernel"}, {"dtype", "train"});
  const auto count = [&](const char* field) { return as_count(entry[field], field); };
  const convolution_request request{count("images"),  count("height"), count("width"), count("inputs"),
                                    count("outputs"), count("kernel"), dtype_in(entry)};
  add_forward_and_train(name, entry, request, make_convolution_job, file);
}

grid mesh_in(const json& root) {
  constexpr std::int64_t most = 1 << 20;
  const std::int64_t ranks = as_count(root.value("ranks", json(2)), "ranks");
  if (ranks < 1 || ranks > most) refuse("'ranks' is ", ranks, ", but must be from 1 to ", most);
  return moe_mesh({{static_cast<int>(ranks)}, {"x"}});
}

}  // namespace

workload_file read_workloads(const std::string& path) {
  workload_file file;
  std::string name;
  try {
    const json root = parse_file(path);
    check_object(root, "the top level");
    check_known(root, {"moe", "einsum", "convolution", "ranks"});
    file.mesh = mesh_in(root);
    for (const auto& kind : root.items()) {
      if (kind.key() == "ranks") continue;
      name.clear();
      check_object(kind.value(), kind.key());
      for (const auto& entry : kind.value().items()) {
        name = kind.key() + '/' + entry.key();
        (kind.key() == "moe"      ? read_moe
         : kind.key() == "einsum" ? read_einsum
                                  : read_convolution)(name, entry.value(), file);
      }
    }
    if (file.cases.empty()) refuse("has no cases");
  } catch (const gs::error& fault) {
    refuse(path, ": ", name.empty() ? "" : name + ": ", fault.what());
  }
  return file;
}

}  // namespace bench
