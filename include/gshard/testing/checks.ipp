#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gshard/core/launch.hpp"
#include "gshard/testing/checks.hpp"
#include "gshard/testing/impl/gradient_problem.hpp"

namespace gshard::detail {

/// Appends every way to size the axes that have no size yet. The first has one rank.
inline void add_small_meshes(const grid& begun, int most_ranks, std::vector<grid>& meshes) {
  if (begun.sizes.size() == begun.names.size()) return meshes.push_back(begun);
  for (int size = 1; size <= most_ranks; ++size) {
    grid longer = begun;
    longer.sizes.push_back(size);
    add_small_meshes(longer, most_ranks / size, meshes);
  }
}

inline void check_options(const char* operation, const testing::options& how) {
  constexpr int most_threads = 64;
  if (how.most_ranks >= 1 && how.most_ranks <= most_threads && how.most_elements >= 1 &&
      how.relative.value_or(0) >= 0 && how.absolute.value_or(0) >= 0)
    return;
  fail(error_kind::invalid_argument, operation, ": most_ranks must be from 1 to ", most_threads,
       ", most_elements at least 1, and the tolerances at least 0");
}

inline void compare_meshes(const char* operation, axis_names names, const testing::options& how,
                           function_ref<host_tree(const context_ptr&)> body) {
  std::vector<grid> meshes;
  add_small_meshes({{}, decltype(grid::names)::from(names)}, how.most_ranks, meshes);
  host_tree expected;
  for (const grid& mesh : meshes) {
    std::vector<host_tree> by_rank(static_cast<std::size_t>(mesh.size()));
    const std::string place = text(operation, ": on mesh<", describe(mesh), ">, ");
    try {
      run_on_threads(mesh,
                     [&](const context_ptr& ranks) { by_rank[static_cast<std::size_t>(ranks->rank())] = body(ranks); });
    } catch (const error& fault) {
      throw error(fault.kind(), place + fault.what());
    }
    if (mesh.size() == 1) expected = by_rank.front();
    if (expected.empty()) fail(error_kind::invalid_argument, operation, ": the result has no tensors to check");
    for (int rank = 0; const host_tree& got : by_rank) {
      std::string found = got.size() == expected.size() ? "" : "the number of tensors is not the same as on one rank";
      for (std::size_t i = 0; found.empty() && i < got.size(); ++i) found = difference(got[i], expected[i], how);
      if (!found.empty()) fail(error_kind::check_failed, place, "rank ", rank, ": ", found);
      ++rank;
    }
  }
}

GSHARD_DETAIL_INLINE void check_on_meshes(axis_names names, const testing::options& how,
                                          function_ref<void(const context_ptr&, tree_visitor)> body) {
  constexpr const char* operation = "check_meshes";
  check_options(operation, how);
  compare_meshes(operation, names, how, [&](const context_ptr& ranks) {
    host_tree results;
    body(ranks, [&](const leaves& tree) { results = host_copies(operation, "the result", tree); });
    return results;
  });
}

GSHARD_DETAIL_INLINE void check_gradients_on_meshes(axis_names names, const testing::options& how,
                                                    function_ref<void(const context_ptr&, problem_visitor)> set_up) {
  constexpr const char* operation = gradient_problem::operation;
  check_options(operation, how);
  compare_meshes(operation, names, how, [&](const context_ptr& ranks) {
    host_tree all;
    set_up(ranks, [&](const leaves& inputs, function_ref<void(tree_visitor)> call) {
      const gradient_problem problem(inputs, call);
      const std::string found = ranks->mesh().size() == 1 ? problem.disagreement(how) : "";
      if (!found.empty()) throw error(error_kind::check_failed, found);
      all = problem.solved();
    });
    return all;
  });
}

}  // namespace gshard::detail
