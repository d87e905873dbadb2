#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "gshard/base/shape.hpp"

namespace gshard::detail {

/// The letters of one operand or of the result.
using labels = fixed_vector<char, max_dims>;

constexpr bool is_label(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

template <class T>
struct by_label {
  std::array<T, 'z' - 'A' + 1> values{};

  constexpr T& operator[](char label) { return values[static_cast<std::size_t>(label - 'A')]; }
  constexpr const T& operator[](char label) const { return values[static_cast<std::size_t>(label - 'A')]; }
};

enum class equation_fault : std::uint8_t { none, bad_character, too_many_dims, repeated_output, unknown_output };

constexpr equation_fault parse_term(std::string_view source, labels& term) {
  for (const char c : source) {
    if (c == ' ') continue;
    if (!is_label(c)) return equation_fault::bad_character;
    if (term.size() == max_dims) return equation_fault::too_many_dims;
    term.push_back(c);
  }
  return equation_fault::none;
}

constexpr std::string_view inputs_of(std::string_view equation) { return equation.substr(0, equation.find("->")); }

constexpr std::size_t count_operands(std::string_view equation) {
  const std::string_view inputs = inputs_of(equation);
  return 1 + static_cast<std::size_t>(std::count(inputs.begin(), inputs.end(), ','));
}

/// Without "->", the result has the labels that appear once, in alphabetical order, as in NumPy.
constexpr equation_fault parse_output(std::string_view equation, labels& output) {
  const std::string_view inputs = inputs_of(equation);
  if (inputs.size() == equation.size()) {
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
    if (inputs.find(output[d]) == std::string_view::npos) return equation_fault::unknown_output;
  }
  return equation_fault::none;
}

/// Appends count_operands(equation) terms to `inputs`, unless it stops at a fault.
template <class Terms>
constexpr equation_fault parse_equation(std::string_view equation, Terms& inputs, labels& output) {
  std::string_view rest = inputs_of(equation);
  for (bool more = true; more;) {
    const std::size_t comma = rest.find(',');
    labels term;
    if (const auto fault = parse_term(rest.substr(0, comma), term); fault != equation_fault::none) return fault;
    inputs.push_back(term);
    more = comma != std::string_view::npos;
    if (more) rest.remove_prefix(comma + 1);
  }
  return parse_output(equation, output);
}

}  // namespace gshard::detail
