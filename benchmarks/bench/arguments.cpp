#include "arguments.hpp"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

namespace bench {
namespace {

using gs::detail::joined;

std::string_view trimmed(std::string_view source) {
  source.remove_prefix(std::min(source.find_first_not_of(' '), source.size()));
  return source.substr(0, source.find_last_not_of(' ') + 1);
}

std::vector<std::string_view> fields(std::string_view source, char separator) {
  std::vector<std::string_view> found;
  for (std::size_t start = 0; start <= source.size();) {
    const std::size_t end = std::min(source.find(separator, start), source.size());
    found.push_back(trimmed(source.substr(start, end - start)));
    start = end + 1;
  }
  return found;
}

using entry = std::pair<std::string_view, std::string_view>;

std::vector<entry> entries(std::string_view source, char separator, const std::string& what, const char* example) {
  std::vector<entry> found;
  if (trimmed(source).empty()) return found;
  for (const std::string_view item : fields(source, ',')) {
    const auto parts = fields(item, separator);
    if (parts.size() != 2 || parts[0].empty()) refuse(what, ": '", item, "' is not of the form ", example);
    found.emplace_back(parts[0], parts[1]);
  }
  return found;
}

std::int64_t whole_number(const char* flag, const entry& item, std::int64_t least, std::int64_t most) {
  const auto& [name, digits] = item;
  std::int64_t value = 0;
  const auto [end, status] = std::from_chars(digits.begin(), digits.end(), value);
  if (status != std::errc{} || end != digits.end() || value < least || value > most) {
    refuse(flag, ": ", name, " is '", digits, "', but must be a whole number from ", least, " to ", most);
  }
  return value;
}

bool is_name_character(char c) { return gs::detail::is_label(c) || c == '_' || (c >= '0' && c <= '9'); }

}  // namespace

size_table parse_sizes(std::string_view source) {
  size_table sizes;
  for (const entry& item : entries(source, '=', "--size", "label=size")) {
    const std::string_view label = item.first;
    if (label.size() != 1 || !gs::detail::is_label(label[0])) refuse("--size: the label '", label, "' is not a letter");
    if (!sizes.emplace(label[0], whole_number("--size", item, 0, INT64_MAX)).second) {
      refuse("--size: '", label, "' is given twice");
    }
  }
  return sizes;
}

grid parse_mesh(std::string_view source) {
  grid mesh;
  for (const entry& item : entries(source, '=', "--mesh", "axis=size")) {
    const auto& [name, size] = item;
    if (!std::ranges::all_of(name, is_name_character)) {
      refuse("--mesh: the name '", name, "' may have only letters, digits and underscores");
    }
    if (mesh.names.contains(name)) refuse("--mesh: axis '", name, "' is given twice");
    if (mesh.names.size() == gs::detail::max_axes) refuse("--mesh: a mesh has at most ", gs::detail::max_axes, " axes");
    mesh.names.push_back(name);
    mesh.sizes.push_back(size == "rest" ? gs::rest
                                        : static_cast<int>(whole_number("--mesh", item, 1, gs::detail::max_ranks)));
  }
  if (mesh.names.empty()) refuse("--mesh: no axis is given; write it like x=2");
  return mesh;
}

layout parse_sharding(std::string_view source, const gs::detail::labels& term, const grid& mesh,
                      const std::string& what) {
  layout placed = layout::replicated(term.size());
  if (trimmed(source) == "whole") return placed;
  for (const auto& [label, axes] : entries(source, ':', what, "label:axis")) {
    const int dim = label.size() == 1 ? term.find(label[0]) : -1;
    if (dim < 0 && label != "partial") refuse(what, ": '", label, "' is not one of its labels, ", joined(term, ""));
    for (const std::string_view name : fields(axes, '+')) {
      const int axis = mesh.names.find(name);
      if (axis < 0) refuse(what, ": axis '", name, "' is not in the mesh, which has ", joined(mesh.names));
      if (gs::detail::has(placed.used_axes(), axis)) refuse(what, ": axis '", name, "' is used twice");
      if (dim < 0) {
        placed.partial |= gs::detail::only(axis);
      } else {
        placed[dim].push_back(axis);
      }
    }
  }
  return placed;
}

std::string write_sharding(const layout& placed, const gs::detail::labels& term, const grid& mesh) {
  std::vector<std::string> parts;
  for (int d = 0; d < term.size(); ++d) {
    for (int i = 0; i < placed[d].size(); ++i) {
      (i == 0 ? parts.emplace_back(1, term[d]) : parts.back())
          .append(i == 0 ? ":" : "+")
          .append(mesh.names[placed[d][i]]);
    }
  }
  return parts.empty() ? "whole" : joined(parts, ",");
}

}  // namespace bench
