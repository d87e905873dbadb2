#pragma once

#include <cstdint>
#include <functional>
#include <gshard/gshard.hpp>
#include <iostream>
#include <sstream>
#include <string>

namespace common {

/// What the shared code needs of a mesh, whatever its axes.
struct any_mesh {
  template <class... Axes>
  any_mesh(const gshard::mesh<Axes...>& mesh)
      : is_first(mesh.rank() == 0),
        is_dry_run(mesh.is_dry_run()),
        has_processes(mesh.transport() != "threads" && !mesh.is_dry_run() && mesh.size() > 1),
        largest([mesh](std::int64_t own) { return mesh.all_reduce(own, gshard::reduce_op::max); }),
        broadcast([mesh](const std::string& own) { return mesh.broadcast(own); }),
        run_on_first([mesh](const std::function<void()>& work) { mesh.run_on_first(work); }),
        memory([mesh] { return mesh.memory(); }),
        claim([mesh](gshard::checkpoint_series& series) { series.claim(mesh); }) {
    std::ostringstream text;
    text << mesh << " (" << mesh.transport() << ')';
    description = text.str();
  }

  bool is_first;
  bool is_dry_run;
  bool has_processes;
  /// Three collectives.
  std::function<std::int64_t(std::int64_t)> largest;
  std::function<std::string(const std::string&)> broadcast;
  std::function<void(const std::function<void()>&)> run_on_first;
  std::function<gshard::memory_stats()> memory;
  /// A collective.
  std::function<void(gshard::checkpoint_series&)> claim;
  std::string description;
};

template <class... Parts>
void say(const any_mesh& mesh, const Parts&... parts) {
  if (mesh.is_first) (std::cerr << ... << parts) << '\n';
}

}  // namespace common
