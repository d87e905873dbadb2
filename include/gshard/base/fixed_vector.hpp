#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>

namespace gshard::detail {

/// A vector that can outlive constant evaluation, be a template argument, and be copied into a kernel.
template <class T, int Capacity>
struct fixed_vector {
  using value_type = T;

  std::array<T, static_cast<std::size_t>(Capacity)> items{};
  int count = 0;

  constexpr fixed_vector() = default;
  constexpr fixed_vector(std::initializer_list<T> values) {
    for (const T& value : values) push_back(value);
  }
  template <class Range>
  static constexpr fixed_vector from(const Range& values) {
    fixed_vector result;
    for (const auto& value : values) result.push_back(value);
    return result;
  }
  static constexpr fixed_vector filled(int length, const T& value) {
    fixed_vector result;
    while (result.size() < length) result.push_back(value);
    return result;
  }

  [[nodiscard]] constexpr int size() const { return count; }
  [[nodiscard]] constexpr bool empty() const { return count == 0; }
  constexpr T* begin() { return items.data(); }
  constexpr T* end() { return items.data() + count; }
  [[nodiscard]] constexpr const T* begin() const { return items.data(); }
  [[nodiscard]] constexpr const T* end() const { return items.data() + count; }
  constexpr T& operator[](int i) { return items[static_cast<std::size_t>(i)]; }
  constexpr const T& operator[](int i) const { return items[static_cast<std::size_t>(i)]; }
  constexpr T& back() { return (*this)[count - 1]; }
  [[nodiscard]] constexpr const T& back() const { return (*this)[count - 1]; }

  constexpr void push_back(const T& value) { items.at(static_cast<std::size_t>(count++)) = value; }
  constexpr void insert(int i, const T& value) {
    push_back(value);
    for (int at = count - 1; at > i; --at) (*this)[at] = (*this)[at - 1];
    (*this)[i] = value;
  }
  constexpr void erase(int i) {
    for (; i + 1 < count; ++i) (*this)[i] = (*this)[i + 1];
    (*this)[--count] = T{};
  }

  /// The first position of `value`, or -1.
  [[nodiscard]] constexpr int find(const T& value) const {
    for (int i = 0; i < count; ++i) {
      if ((*this)[i] == value) return i;
    }
    return -1;
  }
  [[nodiscard]] constexpr bool contains(const T& value) const { return find(value) >= 0; }

  friend constexpr bool operator==(const fixed_vector& a, const fixed_vector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
};

}  // namespace gshard::detail
