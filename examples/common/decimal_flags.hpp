#pragma once

#include <CLI/CLI.hpp>
#include <cctype>
#include <string>

namespace common {

/// CLI11 reads an integer as C does, so that 010 is 8. This drops the leading zeros of every integer option so far.
inline void read_integers_as_decimal(CLI::App& app) {
  const auto without_zeros = [](std::string number) {
    const std::size_t first = std::min(number.find_first_not_of(" +-"), number.size());
    while (number[first] == '0' && std::isdigit(static_cast<unsigned char>(number[first + 1])) != 0)
      number.erase(first, 1);
    return number;
  };
  for (CLI::Option* option : app.get_options()) {
    if (option->get_type_name().starts_with("INT") || option->get_type_name().starts_with("UINT"))
      option->transform(without_zeros);
  }
  for (CLI::App* command : app.get_subcommands({})) read_integers_as_decimal(*command);
}

}  // namespace common
