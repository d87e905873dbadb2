// Faults that end the process, for fault_test.py to watch from outside.

#ifdef GSHARD_HAS_MPI
#include <mpi.h>
#endif

#include <chrono>
#include <csignal>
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

void misbehave(std::string_view fault, const plane& mesh) {
  using addends = gs::partial<gs::spec<gs::whole>, a, b>;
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
  if (fault == "outlive") return outlive_mpi();
  if (fault.starts_with("borrowed-")) misbehave_on_borrowed_communicator(fault.substr(fault.find('-') + 1));
#endif
  return gs::launch<plane>(argc, argv, {2, 2}, [&](const plane& mesh) { misbehave(fault, mesh); });
}
