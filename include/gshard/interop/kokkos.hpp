#pragma once

#include <Kokkos_Core.hpp>
#include <memory>
#include <type_traits>
#include <utility>

#include "gshard/ops/from_host.hpp"

namespace gshard {
namespace detail {

template <class T, std::size_t N>
struct with_stars {
  using type = typename with_stars<T*, N - 1>::type;
};
template <class T>
struct with_stars<T, 0> {
  using type = T;
};

}  // namespace detail

/// An unmanaged, row-major View of the shard. Use it on the rank's instance, or after `mesh.fence()`.
template <class T, std::size_t N>
[[nodiscard]] auto as_kokkos(const local_view<T, N>& shard) {
  using result = Kokkos::View<typename detail::with_stars<T, N>::type, Kokkos::LayoutRight, memory_space,
                              Kokkos::MemoryTraits<Kokkos::Unmanaged>>;
  return std::apply([&](auto... sizes) { return result(shard.data(), static_cast<std::size_t>(sizes)...); },
                    static_cast<std::array<std::int64_t, N>>(shard.shape()));
}

/// Lets `from_local` use a View's memory without a copy, and keeps the View alive. Whatever writes it must be on the
/// rank's instance, or finished. A View on another GPU than the rank's is copied.
template <class Data, class... Properties>
[[nodiscard]] auto adopt(const Kokkos::View<Data, Properties...>& view) {
  using source = Kokkos::View<Data, Properties...>;
  static_assert(std::same_as<typename source::memory_space, memory_space>,
                "adopt: the View is in another memory space than tensors are; deep_copy it to the default one");
  static_assert(std::same_as<typename source::array_layout, Kokkos::LayoutRight> || source::rank() <= 1,
                "adopt: the View is not row-major; declare it with Kokkos::LayoutRight");
  if (!view.span_is_contiguous()) detail::fail(error_kind::invalid_argument, "adopt: the View has gaps; deep_copy it");
  return detail::adopted<typename source::non_const_value_type, memory_space>{{view.data(), view.size()},
                                                                              std::make_shared<const source>(view)};
}

}  // namespace gshard
