#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// The letters of one operand or of the result.
using labels = fixed_vector<char, max_dims>;

constexpr bool is_label(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Stands for "..." in a term, until the operands say how many dimensions that is. Those take the other characters
/// near the letters as their labels.
inline constexpr char ellipsis = '>';
inline constexpr std::string_view ellipsis_labels = "?@[\\]^_`";
inline constexpr char least_label = ellipsis;

template <class T>
struct by_label {
  std::array<T, 'z' - least_label + 1> values{};

  constexpr T& operator[](char label) { return values[static_cast<std::size_t>(label - least_label)]; }
  constexpr const T& operator[](char label) const { return values[static_cast<std::size_t>(label - least_label)]; }
};

/// Labels with no order.
using label_set = std::uint64_t;

constexpr label_set only_label(char label) { return label_set{1} << (label - least_label); }

/// For a message.
inline std::string quoted_label(char label) {
  return is_label(label) ? text('\'', label, '\'') : "a dimension of '...'";
}

enum class equation_fault : std::uint8_t { none, bad_character, too_many_dims, repeated_output, unknown_output };

/// Square brackets are allowed if there is a set for the labels inside them.
constexpr equation_fault parse_term(std::string_view source, labels& term, label_set* bracketed = nullptr) {
  bool is_inside = false;
  for (; !source.empty(); source.remove_prefix(1)) {
    char label = source.front();
    if (label == ' ') continue;
    if (bracketed != nullptr && label == (is_inside ? ']' : '[')) {
      is_inside = !is_inside;
      continue;
    }
    if (source.starts_with("...") && !term.contains(ellipsis)) {
      label = ellipsis;
      source.remove_prefix(2);
    } else if (!is_label(label)) {
      return equation_fault::bad_character;
    }
    if (term.size() == max_dims) return equation_fault::too_many_dims;
    term.push_back(label);
    if (is_inside) *bracketed |= only_label(label);
  }
  return is_inside ? equation_fault::bad_character : equation_fault::none;
}

/// Appends the terms that commas separate, unless it stops at a fault.
template <class Terms>
constexpr equation_fault parse_terms(std::string_view source, Terms& terms, label_set* bracketed = nullptr) {
  for (bool more = true; more;) {
    const std::size_t comma = source.find(',');
    labels term;
    const equation_fault fault = parse_term(source.substr(0, comma), term, bracketed);
    if (fault != equation_fault::none) return fault;
    terms.push_back(term);
    more = comma != std::string_view::npos;
    if (more) source.remove_prefix(comma + 1);
  }
  return equation_fault::none;
}

/// Puts labels for so many dimensions in place of a term's ellipsis. They line up from the last, as in broadcasting.
/// False if they do not fit.
constexpr bool expand_ellipsis(labels& term, int count) {
  const int at = term.find(ellipsis);
  if (at < 0) return true;
  term.erase(at);
  if (term.size() + count > max_dims) return false;
  for (int d = 0; d < count; ++d) term.insert(at, ellipsis_labels[static_cast<std::size_t>(d)]);
  return true;
}

/// How many of an operand's dimensions its term's ellipsis covers.
constexpr int ellipsis_length(const labels& term, int ndim) {
  return term.contains(ellipsis) ? std::max(ndim - term.size() + 1, 0) : 0;
}

constexpr std::string_view inputs_of(std::string_view equation) { return equation.substr(0, equation.find("->")); }

constexpr std::size_t count_operands(std::string_view equation) {
  const std::string_view inputs = inputs_of(equation);
  return 1 + static_cast<std::size_t>(std::count(inputs.begin(), inputs.end(), ','));
}

/// Without "->", the result has the ellipsis and then the labels that appear once, in alphabetical order, as in NumPy.
constexpr equation_fault parse_output(std::string_view equation, labels& output) {
  const std::string_view inputs = inputs_of(equation);
  if (inputs.size() == equation.size()) {
    if (inputs.find('.') != std::string_view::npos) output.push_back(ellipsis);
    for (char c = 'A'; c <= 'z'; ++c) {
      if (std::count(inputs.begin(), inputs.end(), c) != 1) continue;
      if (output.size() == max_dims) return equation_fault::too_many_dims;
      output.push_back(c);
    }
    return equation_fault::none;
  }
  if (const auto fault = parse_term(equation.substr(inputs.size() + 2), output); fault != equation_fault::none) {
    return fault;
  }
  for (int d = 0; d < output.size(); ++d) {
    if (output.find(output[d]) != d) return equation_fault::repeated_output;
    if (is_label(output[d]) && inputs.find(output[d]) == std::string_view::npos) return equation_fault::unknown_output;
  }
  return equation_fault::none;
}

/// Appends count_operands(equation) terms to `inputs`, unless it stops at a fault.
template <class Terms>
constexpr equation_fault parse_equation(std::string_view equation, Terms& inputs, labels& output) {
  const equation_fault fault = parse_terms(inputs_of(equation), inputs);
  return fault == equation_fault::none ? parse_output(equation, output) : fault;
}

}  // namespace gshard::detail
