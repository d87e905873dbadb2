#pragma once

// Tensor memory for the backend's own tests, with its values kept as doubles on the host.

#include <gshard/backend/copy.hpp>
#include <gshard/backend/gemm.hpp>
#include <gshard/backend/packing.hpp>
#include <gshard/base/impl/with_type.hpp>

#include "support/sweeps.hpp"

namespace test {

/// GSHARD_THREADS comes first, as for a mesh. The tsan preset sets it to 1, being unable to see inside oneTBB.
inline int workers_or(int usual) {
  const int chosen = gs::detail::run_settings{}.workers;
  return chosen > 0 ? chosen : usual;
}

inline double rounded_to(gs::detail::dtype type, double value) {
  using namespace gs::detail;
  with_number(type, [&]<class T>(T /*type*/) {
    value = convert<double>(convert<T>(static_cast<gs::accumulator_t<T>>(value)));
  });
  return value;
}

inline gs::detail::owned_matrix packed_copy(gs::detail::executor& space, const gs::detail::matrix& values,
                                            gs::packing format, bool is_transposed = false) {
  gs::detail::owned_matrix copy{nullptr, values};
  copy.values.packed = {format, is_transposed, panel_columns(space)};
  copy.owner = space.allocate("test", gs::detail::panel_layout(copy.values).bytes());
  copy.values.data = copy.owner.get();
  pack_matrix(space, copy.values, values);
  return copy;
}

struct typed_memory {
  gs::detail::dtype type;
  numbers values;
  gs::detail::buffer memory;

  /// Multiples of `step`, up to 4 of them from 0.
  typed_memory(gs::detail::executor& space, gs::detail::dtype held, std::int64_t size, chooser& pick, double step = 1)
      : type(held) {
    using namespace gs::detail;
    while (std::ssize(values) < size) values.push_back(rounded_to(type, step * static_cast<double>(pick.from(-4, 4))));
    with_number(type, [&]<class T>(T /*type*/) {
      std::vector<T> elements(values.size());
      std::ranges::transform(values, elements.begin(), convert<T, double>);
      memory = space.upload<T>("test", elements);
    });
  }

  double& operator[](std::int64_t at) { return values.at(static_cast<std::size_t>(at)); }

  /// What the memory holds now.
  [[nodiscard]] numbers read(gs::detail::executor& space) const {
    using namespace gs::detail;
    numbers found;
    with_number(type, [&]<class T>(T /*type*/) {
      std::vector<T> elements(values.size());
      space.to_host(elements.data(), memory.get(), std::ssize(elements) * bytes_of(type));
      for (const T element : elements) found.push_back(convert<double>(element));
    });
    return found;
  }
};

}  // namespace test
