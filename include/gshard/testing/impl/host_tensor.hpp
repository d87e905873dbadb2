#pragma once

// Whole tensors on the host, and their comparison.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <string>
#include <utility>
#include <vector>

#include "gshard/base/impl/with_type.hpp"
#include "gshard/ops/from_host.hpp"
#include "gshard/testing/checks.hpp"

namespace gshard::detail {

struct host_tensor {
  std::string name;
  dtype type;
  dims shape;
  std::vector<long double> values;  // which hold any element exactly

  /// A collective, in which each rank reads its own replica.
  host_tensor(const char* operation, std::string title, const array& x)
      : name(std::move(title)), type(x.type), shape(x.shape) {
    if (x.ragged) {
      fail(error_kind::invalid_argument, operation, ": ", name,
           " is tokens, whose rows depend on the mesh; combine them first");
    }
    with_element(type, [&]<class T>(T /*type*/) {
      for (const T value : host_copy<T>(operation, x)) values.push_back(static_cast<long double>(widened(value)));
    });
  }

  /// The largest that is finite.
  [[nodiscard]] long double magnitude() const {
    long double largest = 0;
    for (const long double value : values)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    return largest;
  }

  [[nodiscard]] std::string element(std::size_t position) const {
    return shape.empty() ? name : text(name, " at ", unravelled(static_cast<index_t>(position), shape));
  }
};

using host_tree = std::vector<host_tensor>;

inline host_tree host_copies(const char* operation, const char* role, const leaves& tree) {
  host_tree copies;
  for (const leaf& part : tree) {
    const std::string name = part.path == "tensor" ? role : text(role, " '", part.path, '\'');
    copies.emplace_back(operation, name, values_of(operation, part));
  }
  return copies;
}

/// An array like the model, from the values of all its elements.
inline array placed_like(const char* operation, const array& model, const std::vector<long double>& values) {
  array result = uninitialized(operation, model.ranks, model.type, model.placed.summed(), model.shape);
  with_floating(model.type, [&]<class T>(T /*type*/) {
    std::vector<T> elements(values.size());
    std::ranges::transform(values, elements.begin(),
                           [](long double value) { return convert<T>(static_cast<accumulator_t<T>>(value)); });
    upload_shard(result, elements.data(), std::ssize(elements));
  });
  return result;
}

struct tolerance {
  double relative = 0;
  double absolute = 0;

  /// For the same sums in another order.
  static tolerance of_rounding(dtype type) {
    if (!is_floating(type)) return {};
    return is_narrow(type)      ? tolerance{2e-2, 1e-4}
           : type == dtype::f32 ? tolerance{1e-4, 1e-6}
                                : tolerance{1e-10, 1e-13};
  }

  /// With the user's choices in place of these.
  [[nodiscard]] long double allowance(const host_tensor& x, const testing::options& how) const {
    if (!is_floating(x.type)) return 0;
    return how.absolute.value_or(absolute) + how.relative.value_or(relative) * x.magnitude();
  }
};

inline std::string with_digits(long double value, dtype type) {
  const int digits = !is_floating(type) ? 20 : type == dtype::f64 ? 15 : 7;
  return text(std::setprecision(digits), value);
}

/// Empty if there is none.
inline std::string difference(const host_tensor& got, const host_tensor& expected, const testing::options& how) {
  if (got.shape != expected.shape)
    return text(got.name, " has the shape ", got.shape, ", but ", expected.shape, " on one rank");
  const long double allowed = tolerance::of_rounding(expected.type).allowance(expected, how);
  for (std::size_t i = 0; i < got.values.size(); ++i) {
    const long double a = got.values[i];
    const long double b = expected.values[i];
    if (a == b || std::abs(a - b) <= allowed || (std::isnan(a) && std::isnan(b))) continue;
    return text(got.element(i), " is ", with_digits(a, got.type), ", but ", with_digits(b, got.type), " on one rank");
  }
  return {};
}

}  // namespace gshard::detail
