#include "support/meshes.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <gshard/backend/map.hpp>
#include <gshard/core/impl/job_launcher.hpp>

#ifdef GSHARD_HAS_MPI
#include <mpi.h>
#endif

namespace test {

std::optional<int> processes() {
#ifdef GSHARD_HAS_MPI
  if (gs::detail::under_mpi_launcher()) {
    int count = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    return count;
  }
#endif
  return std::nullopt;
}

bool can_run(int ranks) {
  const int available = processes().value_or(ranks);
  if (available != ranks) skip(text("it needs a mesh of size ", ranks, ", but the launcher's is ", available));
  return available == ranks;
}

bool can_run_threads() {
  if (processes()) skip("it needs ranks that are threads");
  return !processes();
}

bool in_sweep(int ranks) {
  const bool is_brief = gs::detail::switch_setting("GSHARD_TEST_BRIEF").value_or(false);
  const bool takes_mesh = processes() ? processes() == ranks : ranks == 1 || ranks == 4 || !is_brief;
  note_sweep(takes_mesh);
  return takes_mesh;
}

namespace {

// doctest's INFO races with other threads if an exception unwinds through it, so one is carried round it.
template <class Mesh>
void run_with_context(const gs::mesh_sizes<Mesh>& sizes, const std::function<void(const Mesh&)>& body) {
  gs::run<Mesh>(sizes, [&](const Mesh& mesh) {
    std::exception_ptr fault;
    {
      INFO(mesh, ", rank ", mesh.rank());
      try {
        body(mesh);
      } catch (...) {
        fault = std::current_exception();
      }
    }
    if (fault) std::rethrow_exception(fault);
  });
}

}  // namespace

void on_line(int ranks, const std::function<void(const line&)>& body) {
  if (can_run(ranks)) run_with_context<line>({ranks}, body);
}

void on_plane(int rows, int columns, const std::function<void(const plane&)>& body) {
  if (can_run(rows * columns)) run_with_context<plane>({rows, columns}, body);
}

void on_lines(const std::function<void(const line&)>& body) {
  for (const int ranks : {1, 2, 3, 4, 8}) {
    if (in_sweep(ranks)) on_line(ranks, body);
  }
}

void on_planes(const std::function<void(const plane&)>& body) {
  for (const auto& [rows, columns] : {std::pair{1, 1}, {2, 1}, {1, 2}, {3, 1}, {1, 3}, {2, 2}, {4, 2}, {2, 4}}) {
    if (in_sweep(rows * columns)) on_plane(rows, columns, body);
  }
}

gs::detail::grid grid_of(const std::vector<int>& sizes) {
  gs::detail::grid mesh;
  for (const int size : sizes) {
    mesh.names.push_back(std::string_view("abc").substr(static_cast<std::size_t>(mesh.sizes.size()), 1));
    mesh.sizes.push_back(size);
  }
  return mesh;
}

void check_error(const std::function<void()>& action, gs::error_kind kind, const std::vector<std::string>& parts) {
  try {
    action();
    FAIL_CHECK("no error was thrown; expected ", gs::detail::joined(parts));
  } catch (const gs::error& fault) {
    const std::string message = fault.what();
    CHECK_MESSAGE(fault.kind() == kind, message);
    for (const std::string& part : parts)
      CHECK_MESSAGE(message.find(part) != std::string::npos, message, " lacks ", part);
  }
}

void dirty_pool(const gs::detail::context_ptr& ranks) {
  std::vector<gs::detail::scratch> blocks;
  for (std::int64_t floats = 16; floats <= 16384; floats *= 2) {
    for (int copy = 0; copy < 32; ++copy) {
      blocks.emplace_back(ranks->space(), "test", gs::detail::dtype::f32, gs::detail::dims{floats});
      fill(ranks->space(), blocks.back().data, std::bit_cast<float>(0x7FFF7FFFU));  // a NaN at every width
    }
  }
}

double distance(const numbers& got, const numbers& expected) {
  if (got.size() != expected.size()) return inf;
  double largest = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const double gap = std::abs(got[i] - expected[i]) / std::max(std::abs(expected[i]), 1.0);
    largest = std::isnan(gap) ? inf : std::max(largest, gap);
  }
  return largest;
}

}  // namespace test
