// A Kokkos and MPI program that calls gshard in the middle of its own work: power iteration on a matrix whose rows are
// spread over the ranks. The program owns MPI, Kokkos and the data; gshard borrows them, and copies nothing.

#include <mpi.h>

#include <Kokkos_Core.hpp>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <gshard/gshard.hpp>
#include <gshard/interop/kokkos.hpp>

namespace gs = gshard;
using gs::whole;

struct rows : gs::axis<"rows"> {};
using Mesh = gs::mesh<rows>;
using Space = Kokkos::DefaultExecutionSpace;

constexpr std::int64_t order = 500;

/// The largest eigenvalue of the matrix whose element (i, j) is min(i, j) + 1.
double largest_eigenvalue(const Space& space) {  // NOLINT(misc-use-internal-linkage): nvcc's lambdas need a name
  const Mesh mesh(MPI_COMM_WORLD, {gs::rest}, space);
  const auto mine = gs::local_range<gs::spec<rows, whole>>(mesh, {order, order});
  const std::int64_t first_row = mine.offsets[0];
  const Kokkos::RangePolicy<Space> my_rows(space, 0, mine.shape[0]);

  const Kokkos::View<double**, Kokkos::LayoutRight> block(Kokkos::view_alloc(space, "block"), mine.shape[0], order);
  Kokkos::parallel_for(
      my_rows, KOKKOS_LAMBDA(std::int64_t i) {
        for (std::int64_t j = 0; j < order; ++j) block(i, j) = static_cast<double>(Kokkos::min(first_row + i, j) + 1);
      });

  // gshard's work is queued on the same instance, so nothing needs a fence in between.
  const auto matrix = gs::from_local<gs::spec<rows, whole>>(mesh, {order, order}, gs::adopt(block));
  auto vector = gs::full<double, gs::spec<whole>>(mesh, {order}, 1);
  for (int step = 0; step < 20; ++step) {
    vector = gs::einsum<"ij,j->i", gs::spec<whole>>(matrix, vector);
    vector /= gs::sqrt(gs::sum(gs::square(vector)));
  }
  const auto image = gs::einsum<"ij,j->i">(matrix, vector);

  const auto values = gs::as_kokkos(image.local());
  double squares = 0;
  Kokkos::parallel_reduce(
      my_rows, KOKKOS_LAMBDA(std::int64_t i, double& sum) { sum += values(i) * values(i); }, squares);
  MPI_Allreduce(MPI_IN_PLACE, &squares, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return std::sqrt(squares);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  Kokkos::initialize(argc, argv);
  double found = 0;
  try {
    found = largest_eigenvalue(Space());
  } catch (const std::exception& fault) {
    std::fprintf(stderr, "%s\n", fault.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  const double exact = 0.25 / std::pow(std::sin(Kokkos::numbers::pi / (4 * order + 2)), 2);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0)
    std::printf("largest eigenvalue %.6f, exactly %.6f, with %s\n", found, exact, gs::backend_name().c_str());
  Kokkos::finalize();
  MPI_Finalize();
  return std::abs(found / exact - 1) < 1e-10 ? 0 : 1;
}
