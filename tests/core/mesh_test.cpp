// Starting meshes, and what happens when ranks disagree or fail.

#ifdef GSHARD_HAS_MPI
#include <mpi.h>
#endif

#include <stdexcept>

#include "support/reference.hpp"

namespace test {
namespace {

TEST_CASE("ranks fill the mesh in row-major order") {
  on_planes([](const plane& mesh) {
    CHECK(mesh.rank() == mesh.index<a>() * mesh.size<b>() + mesh.index<b>());
    CHECK(mesh.size() == mesh.size<a>() * mesh.size<b>());
    CHECK(mesh.size<axes<a, b>>() == mesh.size());
    CHECK(
        (mesh.transport() == (processes() ? "MPI" : "threads") || (gs::detail::on_gpu && mesh.transport() == "NCCL")));
    mesh.fence();
  });
}

TEST_CASE("host scalars are reduced") {
  on_lines([](const line& mesh) {
    const int ranks = mesh.size();
    CHECK(mesh.all_reduce(mesh.rank() + 1) == ranks * (ranks + 1) / 2);
    CHECK(mesh.all_reduce(0.5F - static_cast<float>(mesh.rank()), gs::reduce_op::min) == 1.5 - ranks);
    CHECK(mesh.all_reduce(mesh.rank() == 0 ? UINT64_MAX : 1, gs::reduce_op::max) == UINT64_MAX);
    CHECK(mesh.all_reduce(-1.5 - mesh.rank(), gs::reduce_op::max) == -1.5);
    for (const auto op : {gs::reduce_op::sum, gs::reduce_op::min, gs::reduce_op::max}) {
      CHECK(std::isnan(mesh.all_reduce(mesh.rank() == ranks - 1 ? nan : -1, op)));
    }
    CHECK(mesh.all_reduce(mesh.rank() == 0, gs::reduce_op::min) == (ranks == 1));
  });
}

TEST_CASE("rest takes what the launcher leaves, and other sizes must match it") {
  const auto nothing = [](const plane& /*mesh*/) { FAIL("the mesh started"); };
  gs::run<plane>({1, gs::rest}, [](const plane& mesh) { CHECK(mesh.size<b>() == processes().value_or(1)); });
  CHECK_ERROR(gs::run<plane>({gs::rest, gs::rest}, nothing), mesh, "only one size may be rest");
  CHECK_ERROR(gs::run<plane>({2, 0}, nothing), mesh, "axis b has size 0");
  CHECK_ERROR(gs::run<plane>({1, (std::int64_t{1} << 32) + 1}, nothing), mesh, "more than 1048576 ranks");
  if (processes()) {
    CHECK_ERROR(gs::run<plane>({5, 1}, nothing), mesh, "a=5, b=1 needs 5 ranks, but MPI has");
    CHECK_ERROR(gs::run<plane>({5, gs::rest}, nothing), mesh, "does not divide");
  } else {
    CHECK_ERROR(gs::run<plane>({100, 100}, nothing), mesh, "use an MPI launcher");
  }
}

TEST_CASE("a mesh may have many axes") {
  struct c : gs::axis<"c"> {};
  struct d : gs::axis<"d"> {};
  using wide = gs::mesh<d, x, c, b, a>;
  if (!can_run(8)) return;
  gs::run<wide>(std::array{2, 1, 2, 1, 2}, [](const wide& mesh) {
    const std::vector values{dense::random({5, 6}, 1), dense::random({6, 7}, 2)};
    const auto product = gs::einsum<"ij,jk->ik", spec<axes<c, x>, axes<a, d, b>>>(
        tensor_of<float, partial<spec<axes<a, b>, d>, c>>(mesh, values[0]),
        tensor_of<float, spec<axes<x, c>, a>>(mesh, values[1]));
    CHECK(values_of(product) == naive_einsum({"ij", "jk"}, "ik", values).values);
  });
}

/// Every rank must see the error inside its body, unless it threw, and so must the caller of run.
void check_poisoned(gs::error_kind kind, const std::vector<std::string>& parts,
                    const std::function<void(const plane&)>& body) {
  if (!can_run(4)) return;
  const auto poisoned = [&](const plane& mesh) {
    const auto until_it_shows = [&] {
      body(mesh);
      mesh.fence();
    };
    try {
      until_it_shows();
      FAIL_CHECK("rank ", mesh.rank(), " saw no error");
    } catch (const gs::error&) {
      check_error([&] { mesh.fence(); }, kind, parts);
      check_error([&] { static_cast<void>(gs::item(gs::zeros<float, spec<>>(mesh, {}))); }, kind, parts);
    }
  };
  check_error([&] { on_plane(2, 2, poisoned); }, kind, parts);
}

TEST_CASE("pitfall: collectives that do not match poison the mesh") {
  constexpr auto mismatch = gs::error_kind::collective_mismatch;
  using summands = partial<spec<whole>, a, b>;
  check_poisoned(mismatch, {"rank 3 reached all_reduce of float[5] over b", "all_reduce of float[4] over b"},
                 [](const plane& mesh) {
                   static_cast<void>(gs::all_reduce<b>(gs::zeros<float, summands>(mesh, {mesh.rank() == 3 ? 5 : 4})));
                 });
  check_poisoned(mismatch, {"rank 0 reached reduce_scatter", "(in split)", "reached all_reduce"},
                 [](const plane& mesh) {
                   const auto t = gs::zeros<float, summands>(mesh, {4});
                   if (mesh.rank() == 0) static_cast<void>(gs::split<0, b>(t));
                   static_cast<void>(gs::all_reduce<b>(t));
                 });
  check_poisoned(mismatch, {"over a", "over b"}, [](const plane& mesh) {  // each waits for another, in a ring
    const auto t = gs::zeros<float, summands>(mesh, {4});
    if (mesh.rank() % 3 == 0) static_cast<void>(gs::all_reduce<a>(t));
    static_cast<void>(gs::all_reduce<b>(t));
  });
  check_poisoned(mismatch, {"different layouts or arguments"}, [](const plane& mesh) {
    static_cast<void>(mesh.all_reduce(1, mesh.rank() == 1 ? gs::reduce_op::max : gs::reduce_op::sum));
  });
}

TEST_CASE("pitfall: a rank that throws first is named on every rank") {
  check_poisoned(gs::error_kind::rank_failed, {"rank 1 threw: out of coffee"}, [](const plane& mesh) {
    if (mesh.rank() == 1) throw std::runtime_error("out of coffee");
    static_cast<void>(gs::to_vector(gs::zeros<float, spec<a>>(mesh, {4})));
  });
  check_poisoned(gs::error_kind::rank_failed, {"rank 2 threw", "not a std::exception"}, [](const plane& mesh) {
    if (mesh.rank() == 2) throw 2;
  });
}

TEST_CASE("a rank that throws at once is heard by those that are still starting") {
  if (!can_run(4)) return;
  for (int round = 0; round < 40; ++round) {
    const auto body = [round](const plane& mesh) {
      if (mesh.rank() == round % 4) throw std::runtime_error("planned");
      mesh.fence();
    };
    CHECK_ERROR(on_plane(2, 2, body), rank_failed, text("rank ", round % 4, " threw: planned"));
  }
}

TEST_CASE("a rank that returns early, or an error that nobody catches, ends the run") {
  if (!can_run(2)) return;
  const auto early = [](const line& mesh) {
    if (mesh.rank() == 0) mesh.fence();
  };
  CHECK_ERROR(on_line(2, early), collective_mismatch, "rank 0 reached fence; rank 1 reached the end of the run");
  const auto negative = [](const line& mesh) { static_cast<void>(gs::zeros<float, spec<x>>(mesh, {-1})); };
  CHECK_ERROR(on_line(2, negative), shape, "threw: zeros");
  on_line(2, [](const line& mesh) { CHECK(mesh.all_reduce(1) == 2); });
}

TEST_CASE("a failure at any point frees no memory that another rank is reading") {
  if (!can_run(8)) return;
  for (int fatal = 0; fatal < 24; ++fatal) {
    const auto body = [&](const plane& mesh) {
      for (int step = 0; step < 4; ++step) {
        const numbers mine(2048, 1);
        const auto t = gs::from_local<spec<a, whole>>(mesh, {4, 2048}, gs::adopt(mine));
        if (step * 8 + mesh.rank() == fatal) throw std::runtime_error("planned");
        static_cast<void>(gs::split<1, a>(t));
      }
    };
    CHECK_ERROR(on_plane(4, 2, body), rank_failed, text("rank ", fatal % 8, " threw: planned"));
  }
}

TEST_CASE("a mesh borrows a program's own communicator") {
  if (!processes()) return skip("it needs an MPI launcher");
#ifdef GSHARD_HAS_MPI
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  {
    const line mesh(half, {gs::rest});
    CHECK(mesh.rank() == rank / 2);
    CHECK(gs::item(gs::sum(gs::iota<float, spec<x>>(mesh, {10}))) == 45);
    CHECK_ERROR(line(half, {9}), mesh, "needs 9 ranks");
  }
  CHECK(MPI_Barrier(half) == MPI_SUCCESS);
  MPI_Comm_free(&half);
#endif
}

}  // namespace
}  // namespace test
