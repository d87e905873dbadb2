#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gshard/ops/create.hpp"

namespace gshard {

namespace random {

/// A seed. The same key gives the same values on every mesh, so derive a new one for each use.
class key {
 public:
  constexpr explicit key(std::uint64_t seed) : bits_(seed) {}

  /// `key(k.bits())` is `k`.
  [[nodiscard]] constexpr std::uint64_t bits() const { return bits_; }

  friend constexpr bool operator==(key, key) = default;

 private:
  std::uint64_t bits_;
};

}  // namespace random

namespace detail {

/// Keeps the uses of one key apart.
enum class random_stream : std::uint8_t { uniform, normal, split, fold_in, redraw };

template <class T>
void fill_uniform(const array& out, random::key key);
template <class T>
void fill_normal(const array& out, random::key key, bool truncated = false);
/// True where the float that `fill_uniform` draws is at least `threshold`.
void fill_at_least(const array& out, random::key key, float threshold);
/// The same for some rows of a taller matrix, whose `numbers` are in tensor memory.
void fill_rows_at_least(const array& out, const double* numbers, random::key key, float threshold);
random::key derived_key(random::key key, random_stream stream, std::uint64_t number);

}  // namespace detail

namespace random {

template <std::size_t N>
[[nodiscard]] std::array<key, N> split(key parent) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return std::array<key, N>{detail::derived_key(parent, detail::random_stream::split, I)...};
  }(std::make_index_sequence<N>{});
}

/// A key for step, layer or sample `number`. It is none of the keys that `split` gives.
[[nodiscard]] inline key fold_in(key parent, std::uint64_t number) {
  return detail::derived_key(parent, detail::random_stream::fold_in, number);
}

/// Uniform in [0, 1).
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> uniform(const Mesh& mesh, const detail::shape_for<Spec>& shape, key seed) {
  using namespace detail;
  static_assert(floating_element<T>, "random::uniform: the element type is not floating-point; draw floats and cast");
  array result = begin_value<T, Spec>("random::uniform", mesh, shape);
  const operation_span span(result, "random::uniform");
  if constexpr (floating_element<T>) fill_uniform<T>(result, seed);
  return finish_value<T, Spec, Mesh>("random::uniform", std::move(result));
}

/// Mean 0 and variance 1.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> normal(const Mesh& mesh, const detail::shape_for<Spec>& shape, key seed) {
  using namespace detail;
  static_assert(floating_element<T>, "random::normal: the element type is not floating-point; draw floats and cast");
  array result = begin_value<T, Spec>("random::normal", mesh, shape);
  const operation_span span(result, "random::normal");
  if constexpr (floating_element<T>) fill_normal<T>(result, seed);
  return finish_value<T, Spec, Mesh>("random::normal", std::move(result));
}

/// The values of `normal`, with those beyond ±2 drawn again. That leaves a standard deviation of 0.88.
template <class T, class Spec, class Mesh>
[[nodiscard]] sharded_tensor<T, Mesh, Spec> truncated_normal(const Mesh& mesh, const detail::shape_for<Spec>& shape,
                                                             key seed) {
  using namespace detail;
  constexpr const char* operation = "random::truncated_normal";
  static_assert(floating_element<T>,
                "random::truncated_normal: the element type is not floating-point; draw floats and cast");
  array result = begin_value<T, Spec>(operation, mesh, shape);
  const operation_span span(result, operation);
  if constexpr (floating_element<T>) fill_normal<T>(result, seed, true);
  return finish_value<T, Spec, Mesh>(operation, std::move(result));
}

}  // namespace random

}  // namespace gshard
