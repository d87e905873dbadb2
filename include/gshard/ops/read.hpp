#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <type_traits>
#include <utility>
#include <vector>

#include "gshard/core/tensor.hpp"

namespace gshard {

namespace detail {

/// The first `count` local elements.
template <class T>
std::vector<T> download(const array& x, index_t count) {
  std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> values(static_cast<std::size_t>(count));
  x.space().to_host(values.data(), x.storage.get(), count * bytes_of(x.type));
  if constexpr (std::same_as<T, bool>) {
    return {values.begin(), values.end()};
  } else {
    return values;
  }
}

/// A collective.
array on_every_rank(const char* operation, array x);

template <class T>
std::vector<T> host_copy(const char* operation, const array& x) {
  const array all = on_every_rank(operation, x);
  return download<T>(all, all.local.size());
}

template <class T>
void print_shard(std::ostream& out, const array& x) {
  constexpr index_t most_shown = 8;
  out << "rank " << x.ranks->rank() << " holds " << x.local.shape << " at " << x.local.offset << ": {";
  const char* separator = "";
  for (const T value : download<T>(x, std::min(x.local.size(), most_shown))) {
    out << std::exchange(separator, ", ") << widened(value);
  }
  out << (x.local.size() > most_shown ? ", ...}" : "}");
}

}  // namespace detail

/// A collective: gives every rank the global value, in row-major order.
template <tensor X>
[[nodiscard]] std::vector<element_of<X>> to_vector(const X& x) {
  return detail::host_copy<element_of<X>>("to_vector", detail::access::get("to_vector", x));
}

/// A collective: gives every rank the value of a tensor with one element.
template <tensor X>
[[nodiscard]] element_of<X> item(const X& x) {
  const detail::array& data = detail::access::get("item", x);
  if (x.size() != 1) detail::fail(error_kind::shape, "item: the shape is ", data.shape, ", not one element");
  return detail::host_copy<element_of<X>>("item", data).front();
}

/// Prints the type, the shape and the start of this rank's shard. It does not communicate.
template <tensor X>
std::ostream& operator<<(std::ostream& out, const X& x) {
  out << detail::name_of(detail::dtype_of<element_of<X>>) << x.shape() << ' ' << spec_of<X>{} << ", ";
  detail::print_shard<element_of<X>>(out, detail::access::get("print", x));
  return out;
}

}  // namespace gshard
