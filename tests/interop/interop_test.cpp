// Tensors to and from Eigen's matrices, spans and Kokkos's Views.

#include <gshard/interop/eigen.hpp>
#include <gshard/interop/span.hpp>
#ifdef GSHARD_USE_KOKKOS
#include <gshard/interop/kokkos.hpp>
#endif

#include "support/meshes.hpp"

namespace test {
namespace {

TEST_CASE("Eigen's matrices are read row by row, however they are stored") {
  on_line(2, [](const line& mesh) {
    const Eigen::MatrixXd m{{0, 1, 2}, {3, 4, 5}};
    CHECK(values_of(gs::from_global<spec<x, whole>>(mesh, {2, 3}, m)) == numbers{0, 1, 2, 3, 4, 5});
    CHECK(values_of(gs::from_global<spec<x>>(mesh, {3}, Eigen::Vector3d{0, 1, 2})) == numbers{0, 1, 2});
    CHECK(values_of(gs::from_local<spec<x, whole>>(mesh, {4, 3}, m.array() + 6.0 * mesh.rank())) ==
          numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    CHECK(values_of(gs::from_uneven<0, spec<x, whole>>(mesh, {1, 3}, m.row(mesh.rank()))) == numbers{0, 1, 2, 3, 4, 5});
    CHECK_ERROR((gs::from_global<spec<x, whole>>(mesh, {3, 2}, m)), shape, "transpose");
    const Eigen::MatrixXd own = mesh.rank() == 0 ? m : Eigen::MatrixXd(m.transpose());
    CHECK_ERROR((gs::from_local<spec<x, whole>>(mesh, {4, 3}, own)), shape, "transpose");
  });
}

template <class Ours, class Theirs>
void check_same_as_eigen() {
  using ours = std::numeric_limits<Ours>;
  using theirs = std::numeric_limits<Theirs>;
  const Theirs there = Ours(0.3);
  const Ours back = there;
  CHECK((float{there} == float{Theirs(0.3F)} && back == Ours(0.3)));
  CHECK((ours::digits == theirs::digits && ours::min_exponent == theirs::min_exponent &&
         ours::max_exponent == theirs::max_exponent));
  CHECK((ours::min() == Ours(theirs::min()) && ours::lowest() == Ours(theirs::lowest()) &&
         ours::infinity() == Ours(theirs::infinity())));
  on_line(2, [&](const line& mesh) {
    const auto t = gs::from_global<spec<x>>(mesh, {2}, Eigen::Matrix<Theirs, 2, 1>::Constant(there));
    static_assert(std::same_as<gs::element_of<decltype(t)>, Ours>);
    CHECK(gs::to_vector(t * Theirs(2)) == std::vector<Ours>(2, Ours(0.6)));
  });
}

TEST_CASE("the floats of 16 bits convert to and from Eigen's") {
  check_same_as_eigen<gs::bfloat16, Eigen::bfloat16>();
  check_same_as_eigen<gs::float16, Eigen::half>();
}

TEST_CASE("a shard is an Eigen matrix and a span") {
#if !defined(GSHARD_DETAIL_GPU) && !defined(GSHARD_GUARD_MEMORY)
  on_plane(2, 2, [](const plane& mesh) {
    const auto t = gs::iota<float, spec<a, b>>(mesh, {3, 4});
    const auto coarse = gs::cast<gs::bfloat16>(t);
    const auto half = gs::cast<gs::float16>(t);
    if (mesh.rank() != 1) return;
    CHECK(gs::as_eigen(t.local())(0, 1) == 3);
    CHECK(gs::as_span(t.local()).back() == 7);
    CHECK(gs::as_eigen(coarse.local())(0, 1) == Eigen::bfloat16(3));
    CHECK(gs::as_eigen(half.local())(0, 1) == Eigen::half(3));
  });
#else
  skip("the host cannot read a shard in this build");
#endif
}

TEST_CASE("a View is adopted without a copy, kept alive and never written, and a shard is a View") {
#if defined(GSHARD_USE_KOKKOS) && !defined(GSHARD_GUARD_MEMORY)
  on_line(2, [](const line& mesh) {
    const auto space = mesh.space().kokkos();
    CHECK(space != Kokkos::DefaultExecutionSpace());
    Kokkos::View<float**, Kokkos::LayoutRight> mine(Kokkos::view_alloc(space, "mine"), 2, 3);
    Kokkos::deep_copy(space, mine, static_cast<float>(mesh.rank()));
    const float* memory = mine.data();
    auto t = gs::from_local<spec<x, whole>>(mesh, {4, 3}, gs::adopt(mine));
    mine = {};
    const auto shard = gs::as_kokkos(t.local());
    static_assert(std::is_const_v<decltype(shard)::value_type> && decltype(shard)::rank() == 2);
    CHECK(((shard.data() == memory) == gs::detail::access::context_of(mesh)->space().owns(memory) &&
           shard.extent(0) == 2 && shard.extent(1) == 3));
    const auto plus_one = std::move(t) + 1;
    CHECK(plus_one.local().data() != memory);
    mesh.fence();
    CHECK(values_of(gs::sum<1>(plus_one)) == numbers{3, 3, 6, 6});
  });
#else
  skip("it needs the Kokkos backend, without guarded memory");
#endif
}

}  // namespace
}  // namespace test
