#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace gshard::detail {

/// A string literal as a template argument.
template <std::size_t N>
struct fixed_string {
  std::array<char, N> characters{};

  constexpr fixed_string(const char (&literal)[N]) {  // NOLINT(modernize-avoid-c-arrays): a literal is one
    for (std::size_t i = 0; i < N; ++i) characters[i] = literal[i];
  }
  [[nodiscard]] constexpr std::string_view view() const { return {characters.data(), N - 1}; }
};

}  // namespace gshard::detail
