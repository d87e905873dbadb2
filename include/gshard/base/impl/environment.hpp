#pragma once

#include <cstdlib>
#include <optional>
#include <string_view>

#include "gshard/base/error.hpp"

namespace gshard::detail {

inline const char* environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): gshard never sets a variable
  return value != nullptr && *value != '\0' ? value : nullptr;
}

inline std::optional<double> number_setting(const char* name, double least, double most) {
  const char* value = environment(name);
  if (value == nullptr) return std::nullopt;
  char* end = nullptr;
  const double number = std::strtod(value, &end);
  if (*end == '\0' && number >= least && number <= most) return number;
  fail(error_kind::invalid_argument, name, " is '", value, "', but must be a number from ", least, " to ", most);
}

inline std::optional<bool> switch_setting(const char* name) {
  const char* value = environment(name);
  if (value == nullptr) return std::nullopt;
  if (std::string_view(value) == "0" || std::string_view(value) == "1") return *value == '1';
  fail(error_kind::invalid_argument, name, " is '", value, "', but must be 0 or 1");
}

}  // namespace gshard::detail
