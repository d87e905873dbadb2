// Faults that end the process, for fault_test.py to watch from outside.

#ifdef GSHARD_HAS_MPI
#include <mpi.h>
#endif

#include <chrono>
#include <csignal>
#include <gshard/core/impl/reshard.hpp>
#include <gshard/gshard.hpp>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <thread>

namespace {

namespace gs = gshard;

struct a : gs::axis<"a"> {};
struct b : gs::axis<"b"> {};
using plane = gs::mesh<a, b>;

/// Rank 0 throws while it passes a block round a ring, to a rank that has stalled.
void throw_in_flight(const plane& mesh) {
  const auto& ranks = gs::detail::access::context_of(mesh);
  const auto block =
      gs::detail::zero_filled("test", ranks, gs::detail::dtype::f32, gs::detail::layout::replicated(1), {1 << 20});
  const auto room = gs::detail::zeros_like("test", block);
  if (mesh.rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
  const gs::detail::pending work = gs::detail::pass_round_ring("test", ranks->group_along(2), block, room);
  if (mesh.rank() == 0) throw std::runtime_error("planned");
}

void misbehave(std::string_view fault, const plane& mesh) {
  using addends = gs::partial<gs::spec<gs::whole>, a, b>;
  if (fault == "in-flight") throw_in_flight(mesh);
  if (mesh.rank() == 0 && fault.starts_with("throw")) throw std::runtime_error("planned");
  if (mesh.rank() == 3) {
    if (const auto zeros = gs::zeros<float, addends>(mesh, {4}); fault == "touch") std::cout << zeros.local()[0];
    if (fault == "die") std::raise(SIGKILL);
    if (fault == "exhaust") static_cast<void>(gs::zeros<float, addends>(mesh, {std::int64_t{1} << 55}));
    if (fault.ends_with("stall")) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  if (fault == "keyboard") mesh.run_on_first([] { std::this_thread::sleep_for(std::chrono::seconds(4)); });
  // Rank 0 waits for rank 2, which waits for rank 3.
  static_cast<void>(gs::all_reduce<a>(gs::all_reduce<b>(gs::zeros<float, addends>(mesh, {4}))));
}

#ifdef GSHARD_HAS_MPI
void misbehave_on_borrowed_communicator(std::string_view what) {
  MPI_Init(nullptr, nullptr);
  try {
    misbehave(what, plane(MPI_COMM_WORLD, {2, 2}));
  } catch (const gs::error& fault) {
    std::cerr << "the owner caught: " + std::string(fault.what()) + '\n';
    MPI_Abort(MPI_COMM_WORLD, 7);
  } catch (const std::runtime_error&) {
    std::this_thread::sleep_for(std::chrono::hours(1));  // the other ranks must learn of it without this one's help
  }
}

int drop_a_failed_save(const std::filesystem::path& folder) {
  MPI_Init(nullptr, nullptr);
  std::filesystem::create_directories(folder / "gshard.index.json/occupied");
  static_cast<void>(gs::save_in_background(folder, gs::zeros<float, gs::spec<a>>(plane(MPI_COMM_WORLD, {2, 2}), {4})));
  return MPI_Finalize();
}

/// Rank 1 waits long enough to ask rank 0 why, after that has dropped the mesh. Its question must not reach the next
/// one.
int reuse_a_communicator() {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  {
    const plane mesh(MPI_COMM_WORLD, {1, 3});
    rank = mesh.rank();
    if (rank == 2) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    static_cast<void>(gs::collective_permute<b>(gs::zeros<float, gs::spec<b>>(mesh, {3}), {{2, 1}}));
  }
  MPI_Comm others = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &others);
  for (int i = 0; i < 1200 && rank != 1; ++i) {  // more than MPICH has communicators for
    if (plane(others, {1, 2}).all_reduce(1) != 2) return 1;
  }
  return MPI_Finalize();
}

int send_one_way() {
  MPI_Init(nullptr, nullptr);
  const plane mesh(MPI_COMM_WORLD, {1, 2});
  static_cast<void>(
      gs::collective_permute<b>(gs::zeros<float, gs::spec<b>>(mesh, {2}), {{mesh.rank(), 1 - mesh.rank()}}));
  return MPI_Finalize();
}

int outlive_mpi() {
  MPI_Init(nullptr, nullptr);
  const auto t = gs::zeros<float, gs::spec<a>>(plane(MPI_COMM_WORLD, {2, 2}), {4});
  MPI_Finalize();
  try {
    return static_cast<int>(gs::to_vector(t).size());
  } catch (const gs::error& fault) {
    std::cout << fault.what() << '\n';
    return 0;
  }
}
#endif

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): the planned one is caught
  const std::string_view fault = argc > 1 ? argv[1] : "";
#ifdef GSHARD_HAS_MPI
  if (fault == "dropped-save") return drop_a_failed_save(argv[2]);
  if (fault == "reuse") return reuse_a_communicator();
  if (fault == "one-way") return send_one_way();
  if (fault == "outlive") return outlive_mpi();
  if (fault.starts_with("borrowed-")) misbehave_on_borrowed_communicator(fault.substr(fault.find('-') + 1));
#endif
  return gs::launch<plane>(argc, argv, {2, 2}, [&](const plane& mesh) { misbehave(fault, mesh); });
}
