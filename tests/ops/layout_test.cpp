#include <algorithm>

#include "support/sweeps.hpp"

namespace test {
namespace {

numbers values_from(const position& shape, const std::function<double(const position&)>& value) {
  return tabulated(shape, value).values;
}

/// What iota gives in [5, 4, 3].
double counted(std::int64_t i, std::int64_t j, std::int64_t k) { return static_cast<double>(12 * i + 3 * j + k); }

template <class T, class Spec>
void check_cuts(const plane& mesh) {
  dirty_pool(mesh);
  const auto t = gs::iota<T, Spec>(mesh, {5, 4, 3});
  CHECK(values_of(gs::transpose<2, 0, 1>(t)) ==
        values_from({3, 5, 4}, [](const position& p) { return counted(p[1], p[2], p[0]); }));
  CHECK(values_of(gs::slice<1>(t, 1, 4)) ==
        values_from({5, 3, 3}, [](const position& p) { return counted(p[0], p[1] + 1, p[2]); }));
  CHECK(values_of(gs::concat<1>(t, gs::slice<1>(t, 2, 2), gs::slice<1>(t, 0, 3))) ==
        values_from({5, 7, 3}, [](const position& p) { return counted(p[0], p[1] % 4, p[2]); }));
  CHECK(values_of(gs::concat<-1>(std::vector{t, t})) ==
        values_from({5, 4, 6}, [](const position& p) { return counted(p[0], p[1], p[2] % 3); }));
  CHECK(
      values_of(gs::update_slice<1>(t, gs::zeros<T, spec<whole, whole, whole>>(mesh, {5, 2, 3}), 1)) ==
      values_from({5, 4, 3}, [](const position& p) { return p[1] == 1 || p[1] == 2 ? 0 : counted(p[0], p[1], p[2]); }));
  CHECK(values_of(t) == values_from({5, 4, 3}, [](const position& p) { return counted(p[0], p[1], p[2]); }));
}

TEST_CASE("transpose, slice, concat and update_slice, along whole and split dimensions") {
  on_planes([](const plane& mesh) {
    check_cuts<float, spec<a, whole, b>>(mesh);
    check_cuts<std::int64_t, spec<whole, axes<b, a>, whole>>(mesh);
    check_cuts<gs::bfloat16, spec<b, a, whole>>(mesh);
  });
}

TEST_CASE("along a whole dimension nothing is sent, and the only handle is updated in place") {
  on_line(2, [](const line& mesh) {
    auto cache = gs::zeros<float, spec<x, whole>>(mesh, {3, 4});
    const float* memory = cache.local().data();
    const auto update = gs::slice<1>(gs::iota<float, spec<x, whole>>(mesh, {3, 3}), 1, 3);
    cache = gs::update_slice<1>(std::move(cache), update, gs::from_global<spec<x>>(mesh, {3}, std::array{1, 0, 2}));
    CHECK((cache.local().data() == memory && mesh.traffic().total().calls == 0));
    CHECK(values_of(cache) == numbers{0, 1, 2, 0, 4, 5, 0, 0, 0, 0, 7, 8});
  });
}

TEST_CASE("pitfall: joining does not add up replicas") {
  on_plane(4, 2, [](const plane& mesh) {
    const auto ones = gs::full<float, spec<a>>(mesh, {4}, 1);
    CHECK(values_of(gs::concat<0>(ones, ones)) == numbers(8, 1));
  });
}

TEST_CASE("take and scatter_add, with repeated and negative indices") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const std::array chosen{3, 0, 3, -4, -1, 1};
    const auto indices = gs::from_global<spec<a, whole>>(mesh, {3, 2}, chosen);
    const auto t = gs::iota<float, spec<whole, b, whole>>(mesh, {5, 4, 3});
    const auto picked = gs::take<1>(t, indices);
    static_assert(has_spec<decltype(picked), partial<spec<whole, a, whole, whole>, b>>);
    CHECK(values_of(picked) == values_from({5, 6, 3}, [&](const position& p) {
            const int j = chosen.at(static_cast<std::size_t>(p[1]));
            return counted(p[0], (j + 4) % 4, p[2]);
          }));
    CHECK(values_of(gs::scatter_add<1>(t, indices, gs::all_reduce<b>(picked))) ==
          values_from({5, 4, 3}, [&](const position& p) {
            return counted(p[0], p[1], p[2]) *
                   static_cast<double>(1 + std::ranges::count(chosen, p[1]) + std::ranges::count(chosen, p[1] - 4));
          }));
    const auto many = gs::scatter_add<0>(gs::zeros<gs::bfloat16, spec<whole>>(mesh, {1}),
                                         gs::zeros<std::int64_t, spec<whole>>(mesh, {512}),
                                         gs::full<gs::bfloat16, spec<whole>>(mesh, {512}, 1));
    CHECK(values_of(many) == numbers{512});
  });
}

TEST_CASE("shapes that do not fit are named") {
  on_line(2, [](const line& mesh) {
    const auto t = gs::zeros<float, spec<x, whole>>(mesh, {3, 4});
    const auto other = gs::zeros<float, spec<x, whole>>(mesh, {2, 4});
    const auto indices = gs::zeros<std::int32_t, spec<whole>>(mesh, {2});
    CHECK_ERROR(gs::slice<1>(t, 2, 5), shape, "2 to 5", "[3, 4]");
    CHECK_ERROR(gs::slice<1>(t, -1, 2), shape, "-1 to 2");
    CHECK_ERROR(gs::concat<1>(t, other), shape, "[3, 4] and [2, 4]");
    CHECK_ERROR(gs::update_slice<0>(t, other, 2), shape, "[2, 4] at 2 does not fit");
    CHECK_ERROR(gs::update_slice<1>(t, t, indices), shape, "the positions are [2]");
    CHECK_ERROR(gs::scatter_add<1>(t, indices, t), shape, "need updates of [3, 2]");
  });
}

}  // namespace
}  // namespace test
