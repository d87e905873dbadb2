#pragma once

#include <cstddef>
#include <string_view>

namespace gshard::detail {

/// A string literal as a template argument.
// NOLINTBEGIN(modernize-avoid-c-arrays): nvcc writes the value back as a literal only if the member is a plain array
template <std::size_t N>
struct fixed_string {
  char characters[N]{};

  constexpr fixed_string(const char (&literal)[N]) {
    for (std::size_t i = 0; i < N; ++i) characters[i] = literal[i];
  }
  [[nodiscard]] constexpr std::string_view view() const { return {characters, N - 1}; }
};
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace gshard::detail
