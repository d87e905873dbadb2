#pragma once

// Runs one test body on many meshes: all of them as threads, or those that match the process count under mpirun.

#include <doctest/doctest.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <gshard/core/impl/settings.hpp>
#include <gshard/gshard.hpp>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "support/skips.hpp"

namespace test {

namespace gs = gshard;
using gs::axes;
using gs::partial;
using gs::spec;
using gs::whole;
using gs::detail::text;

struct x : gs::axis<"x"> {};
struct a : gs::axis<"a"> {};
struct b : gs::axis<"b"> {};
using line = gs::mesh<x>;
using plane = gs::mesh<a, b>;

/// The launcher's process count, if there is a launcher.
std::optional<int> processes();

/// Whether a mesh of so many ranks can start. If not, it reports a skip.
bool can_run(int ranks);

/// Whether ranks are threads of this process. If not, it reports a skip.
bool can_run_threads();

/// Whether a test that goes through many meshes takes this one. GSHARD_TEST_BRIEF=1, for slow builds, leaves threads
/// only those of one and four ranks.
bool in_sweep(int ranks);

/// These two report a skip if the mesh cannot start.
void on_line(int ranks, const std::function<void(const line&)>& body);
void on_plane(int rows, int columns, const std::function<void(const plane&)>& body);
/// On 1, 2, 3, 4 and 8 ranks.
void on_lines(const std::function<void(const line&)>& body);
void on_planes(const std::function<void(const plane&)>& body);

/// An untyped mesh with axes a, b and c, or the first few of them.
gs::detail::grid grid_of(const std::vector<int>& sizes);

/// Requires a gshard::error of this kind whose message has all the parts.
void check_error(const std::function<void()>& action, gs::error_kind kind, const std::vector<std::string>& parts);

/// Leaves NaNs in the blocks that the pool hands out next.
void dirty_pool(const gs::detail::context_ptr& ranks);

template <class Mesh>
void dirty_pool(const Mesh& mesh) {
  dirty_pool(gs::detail::access::context_of(mesh));
}

template <class X, class Spec>
inline constexpr bool has_spec = std::same_as<gs::spec_of<X>, Spec>;

using numbers = std::vector<double>;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

template <gs::tensor X>
numbers values_of(const X& t) {
  numbers result;
  for (const auto value : gs::to_vector(t)) result.push_back(gs::detail::convert<double>(value));
  return result;
}

/// This rank's shard of a tensor or of tokens.
template <class X>
numbers local_values(const X& t) {
  const gs::detail::array& shard = gs::detail::access::get("test", t);
  numbers result;
  for (const auto value : gs::detail::download<gs::element_of<X>>(shard, shard.local.size())) {
    result.push_back(gs::detail::convert<double>(value));
  }
  return result;
}

/// The largest difference, relative to the expected value or to 1. Matching NaNs and infinities differ by 0.
double distance(const numbers& got, const numbers& expected);

}  // namespace test

template <class T>
struct doctest::StringMaker<std::vector<T>> {
  static String convert(const std::vector<T>& values) {
    if constexpr (gshard::detail::is_instance<T, std::vector>) {
      String all;
      for (const T& row : values) all += StringMaker<T>::convert(row);
      return all;
    } else {
      return ('{' + gshard::detail::joined(values) + '}').c_str();
    }
  }
};

#define CHECK_ERROR(expression, kind, ...) \
  test::check_error([&] { static_cast<void>(expression); }, gshard::error_kind::kind, {__VA_ARGS__})
